// Normalises a piece of a block of groups. Statistics are float32, with a lane for each group.
#include "combining.h"

namespace {

using cb::LANES;
using vm::Bf16;
using vm::Real;

constexpr unsigned STRIP = 2 * LANES;

// The entries of a table, which tables.py writes.
struct Heading {
  uint32 groups, strips;
};
// What the piece owns of a group. A neighbour owns what the two overlap in.
struct Group {
  uint16 lane, length;
  float count, reciprocal;
};
// Up to STRIP values of one channel.
struct Strip {
  uint16 start, lane;
  bfloat16 weight, bias;
};

struct Table {
  Heading size;
  const Group *groups;
  const Strip *strips;

  VM_INLINE explicit Table(const bfloat16 *words)
      : size(*reinterpret_cast<const Heading *>(words)),
        groups(reinterpret_cast<const Group *>(reinterpret_cast<const Heading *>(words) + 1)),
        strips(reinterpret_cast<const Strip *>(groups + size.groups)) {}
};

struct Moments {
  Real count{0.0f}, mean{0.0f}, variance{0.0f};

  static VM_INLINE Moments load(const float *from) {
    const auto part = [&](unsigned i) { return Real(aie::load_v<LANES>(from + i * LANES)); };
    return {part(0), part(1), part(2)};
  }

  VM_INLINE void save(float *to) const {
    aie::store_v(to, count.floats());
    aie::store_v(to + LANES, mean.floats());
    aie::store_v(to + 2 * LANES, variance.floats());
  }

  VM_INLINE Bf16 rough_count() const { return Bf16(count.rounded()); }
};

VM_INLINE Moments where(const vm::Mask &wanted, const Moments &a, const Moments &b) {
  return {vm::where(wanted, a.count, b.count), vm::where(wanted, a.mean, b.mean),
          vm::where(wanted, a.variance, b.variance)};
}

// Only differences are multiplied, so a large mean costs no accuracy.
VM_INLINE Moments merged(const Moments &a, const Moments &b) {
  const Real count = a.count + b.count, share = b.count / count, gap = b.mean - a.mean;
  const Real shift = gap * share;
  const Real variance = a.variance + (b.variance - a.variance) * share + shift * (gap - shift);
  const Moments both{count, a.mean + shift, variance};
  return where(a.rough_count() == Bf16(0.0f), b, where(b.rough_count() == Bf16(0.0f), a, both));
}

VM_INLINE Real total(const Real &lanes) { return cb::everywhere(aie::reduce_add(lanes.floats())); }

// Squares are taken about the bfloat16 nearest to the mean, so that they do not cancel.
VM_INLINE Moments moments_of(const bfloat16 *x, const Group &group) {
  const cb::Run run(group.length);
  const Real reciprocal = cb::everywhere(group.reciprocal);
  Real sum(0.0f), offsets(0.0f), squares(0.0f), crossed(0.0f);
  run.visit(x, 0, cb::neutral<cb::Sum>(), [&](unsigned, const cb::Vector &v) { sum = sum + Bf16(v); });
  const Bf16 pivot((total(sum) * reciprocal).rounded());
  run.visit(x, 0, pivot.lanes, [&](unsigned, const cb::Vector &v) {
    const Real offset = Bf16(v) - pivot;
    const auto [high, low] = vm::detail::split(offset);
    offsets = offsets + offset;
    squares.lanes = aie::mac(squares.lanes, high, high);
    crossed.lanes = aie::mac(crossed.lanes, high, low);
  });
  const Real miss = total(offsets) * reciprocal;
  const Real mean_square = total(squares + (crossed + crossed)) * reciprocal;
  return {cb::everywhere(group.count), pivot + miss, mean_square - miss * miss};
}

}  // namespace

extern "C" {

// The core's table starts at `at`.
void measure(const bfloat16 *__restrict tables, int32_t at, const bfloat16 *__restrict x,
             float *__restrict state) {
  vm::begin();
  const Table table(tables + at);
  Moments moments;
  CB_ROLLED for (const Group *group = table.groups; group != table.groups + table.size.groups; group++) {
    moments = where(aie::eq(cb::lane_numbers(), vm::bits(group->lane)), moments_of(x, *group), moments);
    x += group->length;
  }
  moments.save(state);
}

void merge(float *__restrict state, const float *__restrict others) {
  vm::begin();
  merged(Moments::load(others), Moments::load(state)).save(state);
}

void pass_on(const float *__restrict state, float *__restrict next) { Moments::load(state).save(next); }

// Strips are stored in full, each over the end of the last, so they go through `scratch`.
void normalise(const bfloat16 *__restrict tables, int32_t at, const bfloat16 *__restrict x,
               const float *__restrict state, int32_t eps_bits, bfloat16 *__restrict scratch,
               bfloat16 *__restrict y, int32_t count) {
  using namespace vm::detail;
  vm::begin();
  const Table table(tables + at);
  const Real eps = cb::everywhere(__builtin_bit_cast(float, eps_bits));
  const Parts inverse = split(vm::rsqrt(Moments::load(state).variance + eps));
  alignas(64) bfloat16 high[LANES], low[LANES];
  aie::store_v(high, inverse.high), aie::store_v(low, inverse.low);
  CB_ROLLED for (unsigned index = 0; index < table.size.strips; index++) {
    const auto [start, lane, weight, bias] = table.strips[index];
    const Real mean = cb::everywhere(state[LANES + lane]), shift = vm::spread(bias);
    const Parts own{vm::spread(high[lane]).lanes, vm::spread(low[lane]).lanes};
    const Parts scale = split(multiply(own, vm::spread(weight).lanes));
    CB_UNROLL for (unsigned i = 0; i < STRIP; i += LANES) {
      const Parts offset = split(Bf16(aie::load_unaligned_v<LANES>(x + start + i)) - mean);
      aie::store_unaligned_v(scratch + start + i, multiply_add(shift, offset, scale).rounded());
    }
  }
  cb::copy(scratch, y, count);
}
}

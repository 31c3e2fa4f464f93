// Reduces the middle axis of a tile (blocks, length, inner), and joins the results of several.
#include "combining.h"

namespace {

using cb::LANES;

enum class Function : unsigned { sum, max, min, l2_norm };

struct Norm : cb::Sum {
  static VM_INLINE Lanes widened(const cb::Vector &v) { return (vm::Bf16(v) * vm::Bf16(v)).floats(); }
  static VM_INLINE cb::Vector finished(const Lanes &squares, const vm::Real &) {
    return vm::sqrt(vm::Real(squares)).rounded();
  }
};

struct Settings {
  Function function;
  unsigned blocks, length, inner;
  // From one block of a tile to the next, and from one of its rows to the next.
  unsigned pitch, row_pitch;
  // The length of the whole axis, at which its last tile is cut short.
  unsigned width;
  // How many results a tile has, and where in `totals` those of a later tile wait to be merged.
  unsigned results, waiting;
  float scale;
};

template <class Act>
VM_INLINE void with_function(const Settings &s, Act act) {
  vm::begin();
  if (s.function == Function::sum) return act(cb::Sum());
  if (s.function == Function::max) return act(cb::Max());
  if (s.function == Function::min) return act(cb::Min());
  act(Norm());
}

// Half as many lanes for each of a and b, side by side.
template <class How, class Lanes>
VM_INLINE Lanes folded(const Lanes &a, const Lanes &b) {
  const auto [even, odd] = aie::interleave_unzip(a, b, 1);
  return How::combined(even, odd);
}

// For an inner size of 1. `Rows` rows share one tree that folds their lanes.
template <class How, unsigned Rows>
VM_INLINE void along_rows(const Settings &s, const bfloat16 *__restrict x, unsigned length,
                          typename How::Element *__restrict results) {
  const cb::Run run(length);
  CB_ROLLED for (unsigned first = 0; first < s.blocks; first += Rows) {
    typename How::Lanes lanes[Rows];
    CB_UNROLL for (auto &each : lanes) each = How::widened(cb::neutral<How>());
    run.visit<Rows>(x + first * s.pitch, s.pitch, cb::neutral<How>(), [&](unsigned row, const cb::Vector &v) {
      lanes[row] = How::combined(lanes[row], How::widened(v));
    });
    if constexpr (Rows == 4) lanes[0] = folded<How>(folded<How>(lanes[0], lanes[1]), folded<How>(lanes[2], lanes[3]));
    CB_UNROLL for (unsigned each = LANES / Rows; each > 1; each /= 2) lanes[0] = folded<How>(lanes[0], lanes[0]);
    aie::store_unaligned_v(results + first, lanes[0]);
  }
}

template <class How>
VM_INLINE void down_columns(const Settings &s, const bfloat16 *__restrict x, unsigned length,
                            typename How::Element *__restrict results) {
  // The last vector of a row ends with it, and so overlaps the one before.
  const unsigned last = s.inner < LANES ? 0 : s.inner - LANES;
  CB_ROLLED for (unsigned block = 0; block < s.blocks; block++, x += s.pitch, results += s.inner) {
    CB_ROLLED for (unsigned next = 0; next < s.inner; next += LANES) {
      const unsigned column = next < last ? next : last;
      auto lanes = How::widened(cb::neutral<How>());
      const bfloat16 *from = x + column;
      CB_ROLLED for (unsigned row = 0; row < length; row++, from += s.row_pitch) {
        lanes = How::combined(lanes, How::widened(aie::load_unaligned_v<LANES>(from)));
      }
      aie::store_unaligned_v(results + column, lanes);
    }
  }
}

template <class How>
VM_INLINE void merge_into(const Settings &s, float *totals, const float *others) {
  auto *to = reinterpret_cast<typename How::Element *>(totals);
  const auto *from = reinterpret_cast<const typename How::Element *>(others);
  CB_ROLLED for (unsigned i = 0; i < s.results; i += LANES) {
    aie::store_v(to + i, How::combined(aie::load_v<LANES>(to + i), aie::load_v<LANES>(from + i)));
  }
}

VM_INLINE Settings read(const int32_t *words) { return *reinterpret_cast<const Settings *>(words); }

}  // namespace

extern "C" {

// The tile starts at `start` along the axis, and is the core's first for these results if `step` is 0.
void reduce(const int32_t *__restrict words, float *__restrict totals, const bfloat16 *__restrict x, int32_t start, int32_t step) {
  const Settings s = read(words);
  const unsigned left = unsigned(start) < s.width ? s.width - start : 0;
  const unsigned length = left < s.length ? left : s.length;
  with_function(s, [&]<class How>(How) {
    auto *results = reinterpret_cast<typename How::Element *>(step ? totals + s.waiting : totals);
    if (s.inner > 1) {
      down_columns<How>(s, x, length, results);
    } else if (s.blocks % 4) {
      along_rows<How, 1>(s, x, length, results);
    } else {
      along_rows<How, 4>(s, x, length, results);
    }
    if (step) merge_into<How>(s, totals, totals + s.waiting);
  });
}

void merge(const int32_t *__restrict words, float *__restrict totals, const float *__restrict others) {
  const Settings s = read(words);
  with_function(s, [&]<class How>(How) { merge_into<How>(s, totals, others); });
}

void pass_on(const int32_t *__restrict words, const float *__restrict totals, float *__restrict next) {
  const Settings s = read(words);
  CB_ROLLED for (unsigned i = 0; i < s.results; i += LANES) aie::store_v(next + i, aie::load_v<LANES>(totals + i));
}

void finish(const int32_t *__restrict words, const float *__restrict totals, bfloat16 *__restrict y) {
  const Settings s = read(words);
  with_function(s, [&]<class How>(How) {
    const auto *from = reinterpret_cast<const typename How::Element *>(totals);
    cb::fill(y, s.results, [&](unsigned i) { return How::finished(aie::load_v<LANES>(from + i), cb::everywhere(s.scale)); });
  });
}
}

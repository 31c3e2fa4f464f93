// A bitonic sorting network for keys with indices. A higher key is better, and then a lower index.
//
// A list of n vectors keeps its entry number p in lane p / n of vector p % n. Most stages of the
// network then compare whole vectors, and only ten of a sort move lanes.
#pragma once

#include <aie_api/aie.hpp>

#define NET_INLINE inline __attribute__((always_inline))
#define NET_ROLLED _Pragma("clang loop unroll(disable)")

namespace network {

// In memory, a vector of keys is followed by its indices.
constexpr unsigned LANES = 16, WORDS = 2 * LANES;
using Ints = aie::vector<int32, LANES>;
using Mask = aie::mask<LANES>;

NET_INLINE Ints all(int32 value) { return aie::broadcast<int32, LANES>(value); }

struct Entries {
  Ints keys, indices;

  static NET_INLINE Entries load(const int32 *at) { return {aie::load_v<LANES>(at), aie::load_v<LANES>(at + LANES)}; }

  NET_INLINE void store(int32 *at) const {
    aie::store_v(at, keys);
    aie::store_v(at + LANES, indices);
  }

  NET_INLINE Mask beat(const Entries &other) const {
    return aie::gt(keys, other.keys) | (aie::eq(keys, other.keys) & aie::lt(indices, other.indices));
  }

  // Inverting every bit turns the order round, so one comparator serves both directions.
  NET_INLINE Entries inverted(const Ints &bits) const {
    return {aie::bit_xor(bits, keys), aie::bit_xor(bits, indices)};
  }
};

struct Two {
  Entries first, second;

  NET_INLINE Two best_first() const {
    const Mask swap = second.beat(first);
    return {{aie::max(first.keys, second.keys), aie::select(first.indices, second.indices, swap)},
            {aie::min(first.keys, second.keys), aie::select(second.indices, first.indices, swap)}};
  }

  NET_INLINE Two zipped(unsigned chunk) const {
    const auto keys = aie::interleave_zip(first.keys, second.keys, chunk);
    const auto indices = aie::interleave_zip(first.indices, second.indices, chunk);
    return {{keys.first, indices.first}, {keys.second, indices.second}};
  }

  NET_INLINE Two unzipped(unsigned chunk) const {
    const auto keys = aie::interleave_unzip(first.keys, second.keys, chunk);
    const auto indices = aie::interleave_unzip(first.indices, second.indices, chunk);
    return {{keys.first, indices.first}, {keys.second, indices.second}};
  }
};

// `vectors` is a power of two, and at least 2.
struct List {
  int32 *data;
  unsigned vectors;

  NET_INLINE Entries load(unsigned vector) const { return Entries::load(data + vector * WORDS); }
  NET_INLINE void store(unsigned vector, const Entries &entries) const { entries.store(data + vector * WORDS); }
};

// Orders vectors `distance` apart, and so on down to neighbours. Those whose number has the bit
// `reversed` are put worst first.
NET_INLINE void order_vectors(List list, unsigned distance, unsigned reversed) {
  NET_ROLLED for (; distance; distance /= 2) {
    // Counting in words saves the scalar unit a shift for each address.
    const unsigned apart = distance * WORDS, turned = reversed * WORDS;
    unsigned low = 0;
    NET_ROLLED for (unsigned left = list.vectors / 2; left; left--, low = (low + apart + WORDS) & ~apart) {
      int32 *first = list.data + low, *second = first + apart;
      const Two ordered = Two{Entries::load(first), Entries::load(second)}.best_first();
      ordered.first.store(low & turned ? second : first);
      ordered.second.store(low & turned ? first : second);
    }
  }
}

template <unsigned Distance>
NET_INLINE void order_lanes(List list) {
  NET_ROLLED for (unsigned v = 0; v < list.vectors; v += 2) {
    const Two ordered = Two{list.load(v), list.load(v + 1)}.unzipped(Distance).best_first().zipped(Distance);
    list.store(v, ordered.first);
    list.store(v + 1, ordered.second);
  }
}

// Sorts each group of `lanes` lanes, whose entries must be bitonic.
NET_INLINE void merge(List list, unsigned lanes) {
  if (lanes > 8) order_lanes<8>(list);
  if (lanes > 4) order_lanes<4>(list);
  if (lanes > 2) order_lanes<2>(list);
  if (lanes > 1) order_lanes<1>(list);
  order_vectors(list, list.vectors / 2, 0);
}

NET_INLINE void invert_lanes(List list, uint32_t lanes) {
  const Ints bits = aie::select(all(0), all(-1), Mask::from_uint32(lanes));
  NET_ROLLED for (unsigned v = 0; v < list.vectors; v++) list.store(v, list.load(v).inverted(bits));
}

// With `invert`, the list is left inverted, so what was worst comes first.
NET_INLINE void sort(List list, bool invert) {
  // The lanes in every second group of 1, 2, 4 and 8.
  static constexpr uint32_t ODD_GROUPS[] = {0xAAAA, 0xCCCC, 0xF0F0, 0xFF00};
  NET_ROLLED for (unsigned size = 2; size < list.vectors; size *= 2) order_vectors(list, size / 2, size);
  uint32_t inverted = 0;
  NET_ROLLED for (unsigned level = 0; level <= 4; level++) {
    const uint32_t wanted = level < 4 ? ODD_GROUPS[level] : invert ? 0xFFFF : 0;
    invert_lanes(list, inverted ^ wanted);
    inverted = wanted;
    merge(list, 1 << level);
  }
}

// Leaves in `best` the better half of both. They come sorted, and `others` inverted.
NET_INLINE void keep_best(List best, List others) {
  NET_ROLLED for (unsigned v = 0; v < best.vectors; v++) {
    best.store(v, Two{best.load(v), others.load(v).inverted(all(-1))}.best_first().first);
  }
  merge(best, LANES);
}

// Moves entry p to lane p % 16 of vector p / 16, by four rounds through `spare` and back.
NET_INLINE void line_up(List list, List spare) {
  NET_ROLLED for (unsigned round = 0; round < 4; round++) {
    const List from = round % 2 ? spare : list, to = round % 2 ? list : spare;
    NET_ROLLED for (unsigned v = 0; v < list.vectors / 2; v++) {
      const Two halves = Two{from.load(2 * v), from.load(2 * v + 1)}.unzipped(1);
      to.store(v, halves.first);
      to.store(v + list.vectors / 2, halves.second);
    }
  }
}

}  // namespace network

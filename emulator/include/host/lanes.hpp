// Host SIMD values, which every vector, accumulator and mask is made of.
#pragma once

#include <stdint.h>

namespace iron {

inline constexpr bool is_aie2 = __AIE_ARCH__ == 20;

template <class T, class... Options>
concept one_of = (__is_same(T, Options) || ...);

// Lets a static_assert wait until its template is used.
template <class...>
inline constexpr bool never = false;

template <class T, unsigned N, unsigned Alignment = 16>
struct simd {
  typedef T type __attribute__((ext_vector_type(N), aligned(Alignment), may_alias));
};

template <class T, unsigned N>
using lanes = T __attribute__((ext_vector_type(N)));

template <class Lanes>
inline constexpr unsigned lane_count = __builtin_vectorelements(Lanes);

// Converts the value of each lane.
template <class T, class Lanes>
auto convert(const Lanes &x) {
  return __builtin_convertvector(x, lanes<T, lane_count<Lanes>>);
}

// Reads the same bits as lanes of another type.
template <class T, class Lanes>
auto reinterpret(const Lanes &x) {
  return __builtin_bit_cast(lanes<T, sizeof(Lanes) / sizeof(T)>, x);
}

template <unsigned N, class T>
lanes<T, N> splat(T value) {
  return value;
}

// What undefined lanes hold: NaN in both floating-point types, so that using them shows.
template <class Lanes>
Lanes poison() {
  return __builtin_bit_cast(Lanes, splat<sizeof(Lanes)>(uint8_t(0xFF)));
}

template <class, unsigned... Index>
struct indices {};

template <unsigned N>
using indices_below = __make_integer_seq<indices, unsigned, N>;

template <class Source, class Lanes, unsigned... Index>
auto permute(const Lanes &a, const Lanes &b, indices<unsigned, Index...>) {
  return __builtin_shufflevector(a, b, Source{}(Index)...);
}

// Lane i of the N results is lane source(i) of a followed by b.
template <unsigned N, class Lanes, class Source>
auto permute(const Lanes &a, const Lanes &b, Source) {
  return permute<Source>(a, b, indices_below<N>{});
}

template <unsigned N, unsigned First, class Lanes>
auto slice(const Lanes &x) {
  return permute<N>(x, x, [](unsigned i) { return First + i; });
}

template <class Lanes>
auto join(const Lanes &low, const Lanes &high) {
  return permute<2 * lane_count<Lanes>>(low, high, [](unsigned i) { return i; });
}

// Repeats x until there are N lanes.
template <unsigned N, class Lanes>
auto tile(const Lanes &x) {
  return permute<N>(x, x, [](unsigned i) { return i % lane_count<Lanes>; });
}

template <unsigned... Index>
lanes<uint32_t, sizeof...(Index)> lane_numbers(indices<unsigned, Index...>) {
  return {Index...};
}

template <unsigned N>
lanes<uint32_t, N> lane_numbers() {
  return lane_numbers(indices_below<N>{});
}

// Picks by a condition whose lanes may have any width.
template <class Condition, class Lanes>
Lanes choose(const Condition &condition, const Lanes &if_set, const Lanes &otherwise) {
  return __builtin_convertvector(condition, decltype(if_set == if_set)) ? if_set : otherwise;
}

// Moves every lane down by a run-time distance, in steps that fold away when it is a constant.
template <unsigned Step = 1, class Lanes>
Lanes rotate_down(const Lanes &x, unsigned distance) {
  constexpr unsigned count = lane_count<Lanes>;
  if constexpr (Step >= count) {
    return x;
  } else {
    const Lanes moved = permute<count>(x, x, [](unsigned i) { return (i + Step) % count; });
    return rotate_down<2 * Step>(choose((splat<count>(distance) & Step) != 0, moved, x), distance);
  }
}

}  // namespace iron

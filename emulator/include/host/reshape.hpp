// Calls that move lanes without changing their values.
#pragma once

#include <utility>

#include "operands.hpp"

namespace iron {

// Calls make with the run-time power of two as a constant. All but one call fold away.
template <unsigned Largest, class Make>
auto with_power_of_two(unsigned value, Make make) {
  if constexpr (Largest > 1) {
    if (value != Largest) return with_power_of_two<Largest / 2>(value, make);
  } else {
    IRON_REQUIRE(value == 1,
                 "gives a chunk or row size that is not a power of two within the vector");
  }
  return make.template operator()<Largest>();
}

template <class T>
constexpr void refuse_nibbles() {
  static_assert(!nibble<T>, "unpack 4-bit vectors before moving their lanes");
}

// N lanes of low followed by high, starting at lane `first`.
template <class T, unsigned N>
aie::vector<T, N> window(const aie::vector<T, N> &low, const aie::vector<T, N> &high,
                         unsigned first) {
  refuse_nibbles<T>();
  IRON_REQUIRE(first <= N, "shuffles by more lanes than the vector has");
  return wrap<aie::vector<T, N>>(moved(slice<N, 0>(rotate_down(join(low.raw, high.raw), first))));
}

// Alternate chunks of x, starting with the first or the second.
template <unsigned Odd, class Lanes>
auto alternate_chunks(const Lanes &x, unsigned chunk) {
  constexpr unsigned half = lane_count<Lanes> / 2;
  return moved(with_power_of_two<half>(chunk, [&]<unsigned Chunk>() {
    return permute<half>(x, x,
                         [](unsigned i) { return (2 * (i / Chunk) + Odd) * Chunk + i % Chunk; });
  }));
}

template <class Lanes, class... Rest>
auto join_all(const Lanes &first, const Rest &...rest) {
  constexpr unsigned count = lane_count<Lanes> * (1 + sizeof...(rest));
  auto whole = tile<count>(first);
  unsigned index = 0;
  ((whole = with_part(whole, ++index, rest)), ...);
  return whole;
}

}  // namespace iron

namespace aie {

template <template <class, unsigned> class Whole, class T, unsigned N, class... Rest>
  requires(iron::any_lanes<Whole<T, N>> && sizeof...(Rest) > 0 &&
           (iron::one_of<Rest, Whole<T, N>> && ...))
auto concat(const Whole<T, N> &first, const Rest &...rest) {
  return iron::wrap<Whole<T, N * (1 + sizeof...(rest))>>(
      iron::part_moved<sizeof(first)>(iron::join_all(first.raw, rest.raw...)));
}

template <class Part>
auto concat(const std::pair<Part, Part> &halves) {
  return concat(halves.first, halves.second);
}

template <class T, unsigned N>
vector<T, N> shuffle_down_fill(const vector<T, N> &v, const vector<T, N> &fill, unsigned distance) {
  return iron::window(v, fill, distance);
}

template <class T, unsigned N>
vector<T, N> shuffle_up_fill(const vector<T, N> &v, const vector<T, N> &fill, unsigned distance) {
  return iron::window(fill, v, N - distance);
}

template <class T, unsigned N>
vector<T, N> shuffle_down(const vector<T, N> &v, unsigned distance) {
  return shuffle_down_fill(v, vector<T, N>(), distance);
}

template <class T, unsigned N>
vector<T, N> shuffle_up(const vector<T, N> &v, unsigned distance) {
  return shuffle_up_fill(v, vector<T, N>(), distance);
}

template <class T, unsigned N>
vector<T, N> shuffle_down_rotate(const vector<T, N> &v, unsigned distance) {
  return shuffle_down_fill(v, v, distance);
}

template <class T, unsigned N>
vector<T, N> shuffle_up_rotate(const vector<T, N> &v, unsigned distance) {
  return shuffle_up_fill(v, v, distance);
}

template <class T, unsigned N>
vector<T, N> shuffle_down_replicate(const vector<T, N> &v, unsigned distance) {
  return shuffle_down_fill(v, broadcast<T, N>(v.get(N - 1)), distance);
}

template <class T, unsigned N>
vector<T, N> shuffle_up_replicate(const vector<T, N> &v, unsigned distance) {
  return shuffle_up_fill(v, broadcast<T, N>(v.get(0)), distance);
}

template <class T, unsigned N>
vector<T, N / 2> filter_even(const vector<T, N> &v, unsigned chunk = 1) {
  iron::refuse_nibbles<T>();
  return iron::wrap<vector<T, N / 2>>(iron::alternate_chunks<0>(v.raw, chunk));
}

template <class T, unsigned N>
vector<T, N / 2> filter_odd(const vector<T, N> &v, unsigned chunk = 1) {
  iron::refuse_nibbles<T>();
  return iron::wrap<vector<T, N / 2>>(iron::alternate_chunks<1>(v.raw, chunk));
}

template <class T, unsigned N>
std::pair<vector<T, N>, vector<T, N>> interleave_zip(const vector<T, N> &a, const vector<T, N> &b,
                                                     unsigned chunk) {
  iron::refuse_nibbles<T>();
  static_assert(sizeof(a) <= 128, "interleave_zip takes vectors of at most 1024 bits");
  const auto zipped = iron::with_power_of_two<N>(chunk, [&]<unsigned Chunk>() {
    return iron::permute<2 * N>(a.raw, b.raw, [](unsigned i) {
      return i / Chunk % 2 * N + i / (2 * Chunk) * Chunk + i % Chunk;
    });
  });
  return {iron::wrap<vector<T, N>>(iron::moved(iron::slice<N, 0>(zipped))),
          iron::wrap<vector<T, N>>(iron::moved(iron::slice<N, N>(zipped)))};
}

template <class T, unsigned N>
std::pair<vector<T, N>, vector<T, N>> interleave_unzip(const vector<T, N> &a, const vector<T, N> &b,
                                                       unsigned chunk) {
  const auto both = iron::wrap<vector<T, 2 * N>>(iron::join(a.raw, b.raw));
  return {filter_even(both, chunk), filter_odd(both, chunk)};
}

template <class T, unsigned N>
vector<T, N> transpose(const vector<T, N> &v, unsigned rows, unsigned columns) {
  iron::refuse_nibbles<T>();
  static_assert(sizeof(v) <= 128, "transpose takes at most 1024 bits");
  IRON_REQUIRE(rows * columns == N, "transposes a shape that is not the size of the vector");
  return iron::wrap<vector<T, N>>(
      iron::moved(iron::with_power_of_two<N>(rows, [&]<unsigned Rows>() {
        return iron::permute<N>(v.raw, v.raw,
                                [](unsigned i) { return i % Rows * (N / Rows) + i / Rows; });
      })));
}

}  // namespace aie

// aie::mask, one bit for each lane.
#pragma once

#include "markers.hpp"

namespace aie {

template <unsigned N>
class mask {
  using flags = iron::lanes<int8_t, N>;

  static mask of(const flags &raw) {
    mask result;
    result.raw = raw;
    return result;
  }

  // Masks live in scalar registers.
  static mask combined(const flags &raw) {
    return of(iron::costs<iron::unit::scalar, iron::steps(N, 32)>(raw));
  }

  static void check_lane(unsigned lane) {
    IRON_REQUIRE(lane < N, "uses a lane past the end of a mask");
  }

 public:
  flags raw = 0;  // -1 where set

  mask() = default;
  explicit mask(bool value) : raw(int8_t(-value)) {}

  static constexpr unsigned size() { return N; }

  static mask from_uint64(uint64_t word)
    requires(N == 64)
  {
    return from_uint32(uint32_t(word), uint32_t(word >> 32));
  }

  template <class... Words>
    requires(sizeof...(Words) + 1 == iron::steps(N, 32))
  static mask from_uint32(uint32_t first, Words... rest) {
    const iron::lanes<uint32_t, 1 + sizeof...(rest)> words = {first, uint32_t(rest)...};
    const auto spread = iron::permute<N>(words, words, [](unsigned i) { return i / 32; });
    return of(iron::convert<int8_t>((spread >> (iron::lane_numbers<N>() & 31) & 1) != 0));
  }

  uint32_t to_uint32(unsigned word = 0) const {
    const auto lane = iron::lane_numbers<N>();
    const auto set = iron::convert<uint32_t>(raw) & iron::convert<uint32_t>(lane / 32 == word);
    return __builtin_reduce_or((set & 1) << (lane & 31));
  }

  bool test(unsigned lane) const { return check_lane(lane), raw[lane] != 0; }
  void set(unsigned lane) { check_lane(lane), raw[lane] = -1; }
  void clear(unsigned lane) { check_lane(lane), raw[lane] = 0; }
  unsigned count() const { return __builtin_reduce_add(iron::convert<uint32_t>(raw) & 1); }
  bool empty() const { return count() == 0; }
  bool full() const { return count() == N; }

  mask operator~() const { return combined(~raw); }
  mask operator&(const mask &other) const { return combined(raw & other.raw); }
  mask operator|(const mask &other) const { return combined(raw | other.raw); }
  mask &operator&=(const mask &other) { return *this = *this & other; }
  mask &operator|=(const mask &other) { return *this = *this | other; }
};

}  // namespace aie

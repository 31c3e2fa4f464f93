// Taking vectors and accumulators apart and putting them together, which both do alike.
#pragma once

#include "elements.hpp"

namespace iron {

// Parts of 256 bits or more are whole registers, which cost nothing to name.
template <unsigned PartBytes, class Lanes>
Lanes part_moved(const Lanes &value) {
  return costs<(PartBytes < 32 ? unit::move : unit::none), 1>(value);
}

template <unsigned Count, unsigned Candidate = 0, class Lanes>
auto part_at(const Lanes &whole, unsigned index) {
  const auto part = slice<Count, Candidate * Count>(whole);
  if constexpr ((Candidate + 1) * Count == lane_count<Lanes>) {
    return part;
  } else {
    return choose(splat<Count>(index) == Candidate, part,
                  part_at<Count, Candidate + 1>(whole, index));
  }
}

template <class Lanes, class Part>
Lanes with_part(const Lanes &whole, unsigned index, const Part &part) {
  constexpr unsigned count = lane_count<Lanes>;
  return choose(lane_numbers<count>() / lane_count<Part> == index, Lanes(tile<count>(part)), whole);
}

template <template <class, unsigned> class Whole, class T, unsigned N>
struct parts {
  aligned_lanes<T, N> raw = poison<storage_lanes<T, N>>();

  static constexpr unsigned size() { return N; }
  static constexpr unsigned bits() { return N * iron::bits<T>; }

  template <unsigned Count>
  Whole<T, Count> extract(unsigned index) const {
    static_assert(Count <= N, "extract cannot return more lanes than there are");
    IRON_REQUIRE(index < N / Count,
                 "extracts a part that does not exist (the index counts parts, not lanes)");
    const auto part = part_at<stored_count<T, Count>>(raw, index);
    return wrap<Whole<T, Count>>(part_moved<sizeof(part)>(part));
  }

  template <unsigned Count>
  Whole<T, N> &insert(unsigned index, const Whole<T, Count> &part) {
    static_assert(Count <= N, "insert cannot take more lanes than there are");
    IRON_REQUIRE(index < N / Count,
                 "inserts a part that does not exist (the index counts parts, not lanes)");
    raw = part_moved<sizeof(part)>(with_part(raw, index, part.raw));
    return static_cast<Whole<T, N> &>(*this);
  }

  template <unsigned Count>
  Whole<T, Count> grow(unsigned index = 0) const {
    static_assert(Count >= N, "grow cannot return fewer lanes than there are");
    IRON_REQUIRE(index < Count / N, "grows into a part that does not exist");
    return wrap<Whole<T, Count>>(with_part(poison<storage_lanes<T, Count>>(), index, raw));
  }

  template <unsigned Count>
  Whole<T, Count> grow_replicate() const {
    static_assert(Count >= N, "grow_replicate cannot return fewer lanes than there are");
    return wrap<Whole<T, Count>>(moved(tile<stored_count<T, Count>>(raw)));
  }
};

}  // namespace iron

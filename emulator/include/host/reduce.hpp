// Reductions of a vector to one scalar of its own type.
#pragma once

#include "arithmetic.hpp"
#include "compare.hpp"

namespace iron {

// Combines the upper half with the lower until one lane is left, as the device's tree does.
template <unsigned Live, class T, unsigned N, class Combine>
constexpr T reduce(const aie::vector<T, N> &v, Combine combine) {
  if constexpr (Live == 1) {
    return v.get(0);
  } else if constexpr (sizeof(v) > 64) {
    return reduce<N / 2>(combine(v.template extract<N / 2>(0), v.template extract<N / 2>(1)),
                         combine);
  } else {
    const auto upper = permute<N>(v.raw, v.raw, [](unsigned i) { return (i + Live / 2) % N; });
    return reduce<Live / 2>(combine(v, wrap<aie::vector<T, N>>(moved(upper))), combine);
  }
}

}  // namespace iron

namespace aie {

template <iron::any_lanes Vector>
auto reduce_add(const Vector &v) {
  iron::refuse_accumulator<Vector>();
  return iron::reduce<Vector::size()>(v, [](const auto &a, const auto &b) { return add(a, b); });
}

template <iron::any_lanes Vector>
auto reduce_max(const Vector &v) {
  iron::refuse_accumulator<Vector>();
  return iron::reduce<Vector::size()>(v, [](const auto &a, const auto &b) { return max(a, b); });
}

template <iron::any_lanes Vector>
auto reduce_min(const Vector &v) {
  iron::refuse_accumulator<Vector>();
  return iron::reduce<Vector::size()>(v, [](const auto &a, const auto &b) { return min(a, b); });
}

}  // namespace aie

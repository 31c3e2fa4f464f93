// The compiler's own vector types, and the few of its intrinsics that upstream's kernels call.
#pragma once

#include "arithmetic.hpp"
#include "compare.hpp"
#include "convert.hpp"
#include "reshape.hpp"

#define IRON_NATIVE_TYPES(type, a, b, c, d) \
  using v##a##type = iron::native<type, a>; \
  using v##b##type = iron::native<type, b>; \
  using v##c##type = iron::native<type, c>; \
  using v##d##type = iron::native<type, d>;
IRON_NATIVE_TYPES(int8, 16, 32, 64, 128)
IRON_NATIVE_TYPES(uint8, 16, 32, 64, 128)
IRON_NATIVE_TYPES(int16, 8, 16, 32, 64)
IRON_NATIVE_TYPES(uint16, 8, 16, 32, 64)
IRON_NATIVE_TYPES(bfloat16, 8, 16, 32, 64)
IRON_NATIVE_TYPES(int32, 4, 8, 16, 32)
IRON_NATIVE_TYPES(uint32, 4, 8, 16, 32)
IRON_NATIVE_TYPES(float, 4, 8, 16, 32)
#undef IRON_NATIVE_TYPES
using v16accfloat = iron::native<accfloat, 16>;
using v32accfloat = iron::native<accfloat, 32>;

namespace iron {

// The intrinsics work on whole 512-bit registers.
template <class T, unsigned N>
concept full_register = element<T> && N * bits<T> == 512;

template <class T, unsigned N>
  requires(full_register<T, N> && integer<T>)
native<T, N> add(const native<T, N> &a, const native<T, N> &b) {
  return aie::add(aie::vector(a), aie::vector(b));
}

template <class T, unsigned N>
  requires full_register<T, N>
native<T, N> max(const native<T, N> &a, const native<T, N> &b) {
  return aie::max(aie::vector(a), aie::vector(b));
}

template <class T, unsigned N>
  requires full_register<T, N>
native<T, N> min(const native<T, N> &a, const native<T, N> &b) {
  return aie::min(aie::vector(a), aie::vector(b));
}

// These take an aie::vector too, which converts to the native type.
template <template <class, unsigned> class A, template <class, unsigned> class B, class T,
          unsigned N>
  requires full_register<T, N>
native<T, N> shift_bytes(const A<T, N> &a, const B<T, N> &b, unsigned bytes) {
  const aie::vector<T, N> low = a, high = b;
  return window(aie::vector_cast<uint8>(low), aie::vector_cast<uint8>(high), bytes)
      .template cast_to<T>();
}

template <template <class, unsigned> class Vector, class T, unsigned N>
  requires full_register<T, N>
T extract_elem(const Vector<T, N> &v, unsigned lane) {
  return aie::vector(v).get(lane);
}

// Templates, so that a kernel that calls none of these does not pay to compile them.
template <class T = int32>
v16int32 broadcast_to_v16int32(int value) {
  return aie::broadcast<T, 16>(value);
}

template <class T = bfloat16>
v32bfloat16 broadcast_zero_bfloat16() {
  return aie::zeros<T, 32>();
}

template <class Tag = accfloat>
v16bfloat16 to_v16bfloat16(const std::type_identity_t<native<Tag, 16>> &value) {
  return aie::accum<Tag, 16>(value).template to_vector<bfloat16>();
}

template <class T = bfloat16>
v16int32 bfloat16_to_int(const std::type_identity_t<native<T, 16>> &value, int shift) {
  return wrap<v16int32>(bf16_to_floor(value.raw, shift));
}

}  // namespace iron

using iron::add, iron::max, iron::min, iron::shift_bytes, iron::extract_elem;
using iron::broadcast_to_v16int32, iron::broadcast_zero_bfloat16, iron::to_v16bfloat16,
    iron::bfloat16_to_int;

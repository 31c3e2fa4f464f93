// Vector loads and stores. The toolchain checks each against its bounds and its type's alignment.
#pragma once

#include "operands.hpp"

namespace iron {

// An unaligned access is two aligned ones and the shuffles between them.
template <class T, unsigned N>
using unaligned_lanes = typename simd<stored<T>, stored_count<T, N>, sizeof(T)>::type;

template <class T>
void check_stated_alignment(const T *pointer, unsigned aligned_elements) {
  if (aligned_elements > 1) {
    const unsigned bytes = access_alignment(aligned_elements * bits<T> / 8);
    IRON_REQUIRE(uintptr_t(pointer) % bytes == 0, "states more alignment than its pointer has");
  }
}

// AIE2 stores an unaligned vector by rewriting the aligned 64 bytes that hold its last 32.
// The toolchain knows this function by name, and checks that the window stays in the buffer.
inline void rewrite_window(const volatile char *last_piece) {
  [[maybe_unused]] const char last = last_piece[63 - uintptr_t(last_piece) % 32];
}

template <class Destination, class Value>
constexpr void check_store() {
  refuse_accumulator<Value>();
  static_assert(is_accum<Value> || one_of<Destination, typename Value::value_type>,
                "the pointer must be writable and have the vector's element type");
}

}  // namespace iron

namespace aie {

template <unsigned N, class T>
vector<T, N> load_v(const T *pointer) {
  const iron::storage_lanes<T, N> loaded =
      *reinterpret_cast<const iron::aligned_lanes<T, N> *>(pointer);
  return iron::wrap<vector<T, N>>(iron::costs<iron::unit::none, 1>(loaded));
}

template <class T>
vector<T> load_v(const T *pointer) {
  return load_v<native_vector_length_v<T>>(pointer);
}

template <unsigned N, class T>
vector<T, N> load_unaligned_v(const T *pointer, unsigned aligned_elements = 1) {
  static_assert(N * iron::bits<T> <= 1024, "load_unaligned_v takes at most 1024 bits");
  iron::check_stated_alignment(pointer, aligned_elements);
  const iron::storage_lanes<T, N> loaded =
      *reinterpret_cast<const iron::unaligned_lanes<T, N> *>(pointer);
  return iron::wrap<vector<T, N>>(iron::moved(loaded));
}

template <class T, iron::any_lanes Vector>
T *store_v(T *pointer, const Vector &v) {
  iron::check_store<T, Vector>();
  using lanes = iron::aligned_lanes<typename Vector::value_type, Vector::size()>;
  *reinterpret_cast<lanes *>(pointer) = iron::costs<iron::unit::none, 1>(v.raw);
  return pointer;
}

template <class T, iron::any_lanes Vector>
T *store_unaligned_v(T *pointer, const Vector &v, unsigned aligned_elements = 1) {
  iron::check_store<T, Vector>();
  iron::check_stated_alignment(pointer, aligned_elements);
  using lanes = iron::unaligned_lanes<typename Vector::value_type, Vector::size()>;
  *reinterpret_cast<lanes *>(pointer) = iron::moved<3>(v.raw);
  if (iron::is_aie2 && aligned_elements * iron::bits<T> / 8 < alignof(Vector))
    iron::rewrite_window(reinterpret_cast<char *>(pointer) + (sizeof(v) > 32 ? sizeof(v) - 32 : 0));
  return pointer;
}

}  // namespace aie

// What the device's compiler declares before a kernel's first line.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "rounding.hpp"

using bfloat16 = __bf16;
using int8 = int8_t;
using uint8 = uint8_t;
using int16 = int16_t;
using uint16 = uint16_t;
using int32 = int32_t;
using uint32 = uint32_t;

// Two 4-bit values share a byte, so a pointer to these steps by two.
struct int4 {
  uint8_t pair;
};
struct uint4 {
  uint8_t pair;
};

struct accfloat {};
struct acc32 {};
struct acc48 {};
struct acc64 {};
struct accauto {};

inline void event0() {}
inline void event1() {}

#define restrict __restrict
#define __aie_dm_resource_a
#define __aie_dm_resource_b
#define __aie_dm_resource_c
#define __aie_dm_resource_d

// Directives of the Chess compiler, which Peano accepts and ignores.
#define chess_storage(...)
#define chess_prepare_for_pipelining
#define chess_loop_range(...)
#define chess_unroll_loop(...)
#define chess_flatten_loop

// Peano's loop pragmas, carried by hints that a stock clang knows. The toolchain reads the two
// trip counts back and checks them; the offset of 2 keeps clear of values that mean "off".
#define min_iteration_count(count) interleave_count((count) + 2)
#define max_iteration_count(count) vectorize_width((count) + 2)

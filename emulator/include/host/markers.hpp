// Marks that the header leaves in a kernel's IR for the toolchain to count or check.
// They are spelled as inline assembly, and none of them reaches an assembler.
#pragma once

#include "lanes.hpp"

// Stops the kernel with the message unless the condition holds.
#define IRON_REQUIRE(condition, message) \
  asm volatile("iron.require " message : : "X"(int(condition)))

namespace iron {

// The part of the core that does the work. `Unit` in toolchain/work.py lists the same order.
enum class unit {
  none,            // free, but opaque to the optimiser
  multiply,        // multiplies and every floating-point sum
  matrix,          // the same multiplier, when it runs an mmul
  move,            // integer arithmetic, comparisons, broadcasts and shuffles
  convert,         // between vector and accumulator; free next to a load or a store
  special,         // exp2 and tanh
  table,           // one lane of a parallel table lookup
  emulated,        // a routine of several vector instructions, counted in cycles
  scalar,          // plain scalar arithmetic
  lane,            // one lane to or from a scalar register
  scalar_special,  // the scalar unit's inverse, inverse root and conversions
  library,         // a call to a software routine
};

// Instructions needed for `amount` when one handles `width`.
constexpr unsigned steps(unsigned amount, unsigned width) { return (amount + width - 1) / width; }

// Lanes of float32 that the multiplier or adder handles at once.
inline constexpr unsigned float_lanes = is_aie2 ? 16 : 32;

// Returns the value as the result of `Count` device instructions. The optimiser treats the mark
// as a pure function, so it is hoisted, merged or dropped as the instruction would be.
template <unit Unit, unsigned Count, unsigned Macs = 0, class Lanes>
Lanes costs(const Lanes &value) {
  Lanes result;
  asm("iron.work" : "=m"(result) : "X"(value), "i"(unsigned(Unit)), "i"(Count), "i"(Macs));
  return result;
}

// The cost of one pass over 512-bit registers.
template <unsigned Passes = 1, class Lanes>
Lanes moved(const Lanes &value) {
  return costs<unit::move, Passes * steps(sizeof(Lanes), 64)>(value);
}

}  // namespace iron

// Table lookups of AIE2. A table is given twice, and in each copy every 16 bytes are repeated,
// so that four lanes can be read from four banks at once.
#pragma once

#include "convert.hpp"

namespace aie {

enum class lut_oor_policy { saturate, truncate };

template <unsigned ParallelAccesses, class OffsetType, class SlopeType = OffsetType>
struct lut {
  static_assert(ParallelAccesses == 4, "only tables for four parallel accesses are modelled");
  static_assert(
      iron::is_aie2 || iron::never<OffsetType>,
      "table lookups are modelled only for AIE2 (npu1): AIE2P lays its tables out differently");
  using offset_type = OffsetType;
  using slope_type = SlopeType;

  lut(unsigned size, const void *ab, const void *cd) : size(size), ab(ab), cd(cd) {}

  unsigned size;
  const void *ab, *cd;
};

}  // namespace aie

namespace iron {

// Each lane's entry. Lanes take turns at the four copies, so a table
// that is not replicated gives wrong values, as it does on the device.
template <class Word, class Table, unsigned... Lane>
auto table_words(const Table &table, const lanes<int32_t, 16> &index, indices<unsigned, Lane...>) {
  constexpr int per_block = 16 / int(sizeof(Word));
  const lanes<int32_t, 16> copy = reinterpret<int32_t>(lane_numbers<16>() & 1);
  const auto position = costs<unit::none, 1>(index / per_block * 32 + copy * 16 +
                                             index % per_block * int(sizeof(Word)));
  typedef Word __attribute__((may_alias)) entry;
  const auto read = [&](unsigned lane) {
    const char *start = static_cast<const char *>(lane & 2 ? table.cd : table.ab);
    return costs<unit::table, 1>(Word(*reinterpret_cast<const entry *>(start + position[lane])));
  };
  return lanes<Word, 16>{read(Lane)...};
}

template <class Indices>
Indices clamp_index(const Indices &index, unsigned size) {
  const Indices last = int(size) - 1;
  return moved<2>(index < 0 ? Indices(0) : index > last ? last : index);
}

}  // namespace iron

namespace aie {

template <class Key, class Table, lut_oor_policy Policy = lut_oor_policy::saturate>
class parallel_lookup {
  using Value = typename Table::offset_type;
  static_assert(iron::integer<Key> && sizeof(Key) <= 2 && sizeof(Value) == 2,
                "only lookups of 16-bit values by 8- or 16-bit keys are modelled");

 public:
  parallel_lookup(const Table &table, unsigned step_bits = 0, unsigned bias = 0)
      : table_(table), step_bits_(step_bits), bias_(bias) {}

  vector<Value, 16> fetch(const vector<Key, 16> &keys) {
    // The key is scaled to a byte address by a rounding shift, so only floor indexes exactly.
    const auto address = iron::shift_and_round(iron::convert<int32_t>(keys.raw) << 2, step_bits_);
    auto index = iron::costs<iron::unit::convert, 2>((address >> 2) + int(bias_));
    if constexpr (Policy == lut_oor_policy::truncate) {
      index = iron::moved(index & int(table_.size - 1));
    } else {
      index = iron::clamp_index(index, table_.size);
    }
    const auto values =
        iron::table_words<iron::stored<Value>>(table_, index, iron::indices_below<16>{});
    return iron::wrap<vector<Value, 16>>(iron::moved(values));
  }

 private:
  Table table_;
  unsigned step_bits_, bias_;
};

// Each entry is a slope and an offset, both stored as floats.
template <class T, class Table>
class linear_approx {
  static_assert(iron::one_of<T, bfloat16> && iron::one_of<Table, lut<4, float, bfloat16>>,
                "only linear_approx<bfloat16, lut<4, float, bfloat16>> is modelled");

 public:
  linear_approx(const Table &table, unsigned step_bits, int bias = 0, int shift_offset = 0)
      : table_(table), step_bits_(step_bits), bias_(bias) {
    IRON_REQUIRE(shift_offset == 0,
                 "gives linear_approx a shift_offset, which must be 0 for bfloat16");
  }

  accum<accfloat, 16> compute(const vector<T, 16> &input) {
    const auto x = iron::numbers(input);
    const auto steps = iron::bf16_to_floor(input.raw, -step_bits_);
    const auto index = iron::clamp_index(steps + bias_, table_.size);
    const auto entries = iron::reinterpret<uint32_t>(
        iron::table_words<uint64_t>(table_, index, iron::indices_below<16>{}));
    const auto slope = iron::reinterpret<float>(
        iron::permute<16>(entries, entries, [](unsigned i) { return 2 * i; }) & 0xFFFF0000);
    const auto offset = iron::reinterpret<float>(
        iron::permute<16>(entries, entries, [](unsigned i) { return 2 * i + 1; }));
    return iron::wrap<accum<accfloat, 16>>(
        iron::costs<iron::unit::multiply, 1, 16>(iron::moved(slope) * x + iron::moved(offset)));
  }

 private:
  Table table_;
  int step_bits_, bias_;
};

}  // namespace aie

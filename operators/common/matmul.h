// The matrix microkernel, for AIE2 and AIE2P: bfloat16 products summed in float32.
//
// Every matrix is stored as panels: its columns are cut into groups of eight, and each group
// is stored row by row, so element (r, c) lies at (c / 8 * height + r) * 8 + c % 8. Any four or
// eight rows of a panel are then one operand of aie::mmul. Panels start at multiples of 64 bytes.
//
// With -DAIE_API_EMULATE_BFLOAT16_MMUL_WITH_BFP16, AIE2P multiplies in block floating point.
// Select conv_even rounding before calling anything here.
#pragma once

#include <aie_api/aie.hpp>

#define MM_INLINE inline __attribute__((always_inline))
#define MM_UNROLL _Pragma("clang loop unroll(full)")
#define MM_ROLLED _Pragma("clang loop unroll(disable)")

namespace mm {

constexpr unsigned PANEL = 8;
// Counts of rows are multiples of ROWS, and counts of a result's columns multiples of COLUMNS.
constexpr unsigned ROWS = 4, COLUMNS = 2 * PANEL;
constexpr unsigned LANES = ROWS * PANEL;

using Vector = aie::vector<bfloat16, LANES>;
using Accum = aie::accum<accfloat, LANES>;

// A matrix in panels of `height` rows.
template <class T>
struct Panels {
  T *data;
  unsigned height;

  MM_INLINE T *at(unsigned row, unsigned column) const { return data + column * height + row * PANEL; }
  MM_INLINE Panels from(unsigned row, unsigned column) const { return {at(row, column), height}; }
  MM_INLINE operator Panels<const T>() const { return {data, height}; }
};

namespace detail {

// Blocks x 2 accumulators stay in registers while the sum runs; both cores have room for 2 x 2.
template <unsigned Rows, unsigned Blocks, bool Accumulate>
MM_INLINE void multiply_block(const bfloat16 *__restrict a, unsigned a_height,
                              const bfloat16 *__restrict b, unsigned b_height,
                              float *__restrict c, unsigned c_height, unsigned depth) {
  using Product = aie::mmul<Rows, PANEL, PANEL, bfloat16, bfloat16, accauto>;
  constexpr unsigned size = Rows * PANEL;
  float *const sums[2] = {c, c + c_height * PANEL};
  Product totals[2 * Blocks];
  MM_UNROLL for (unsigned i = 0; i < 2 * Blocks; i++) {
    totals[i] = Product(Accumulate ? aie::load_v<size>(sums[i % 2] + i / 2 * size) : aie::zeros<float, size>());
  }
  const bfloat16 *next_b = b + b_height * PANEL;
  unsigned steps = depth / PANEL;
  MM_ROLLED do {
    const auto left = aie::load_v<PANEL * PANEL>(b), right = aie::load_v<PANEL * PANEL>(next_b);
    MM_UNROLL for (unsigned i = 0; i < Blocks; i++) {
      const auto rows = aie::load_v<size>(a + i * size);
      totals[2 * i].mac(rows, left);
      totals[2 * i + 1].mac(rows, right);
    }
    a += a_height * PANEL, b += PANEL * PANEL, next_b += PANEL * PANEL;
  } while (--steps);
  MM_UNROLL for (unsigned i = 0; i < 2 * Blocks; i++) {
    aie::store_v(sums[i % 2] + i / 2 * size, totals[i].template to_vector<float>());
  }
}

}  // namespace detail

// c += a * b, or c = a * b, for a of rows x depth and b of depth x columns.
// `depth` is a positive multiple of PANEL.
template <bool Accumulate = true>
MM_INLINE void multiply(Panels<const bfloat16> a, Panels<const bfloat16> b, Panels<float> c,
                        unsigned rows, unsigned depth, unsigned columns) {
  const auto band = [&]<unsigned Rows, unsigned Blocks>(unsigned row) {
    MM_ROLLED for (unsigned column = 0; column < columns; column += COLUMNS) {
      detail::multiply_block<Rows, Blocks, Accumulate>(a.at(row, 0), a.height, b.at(0, column), b.height,
                                                       c.at(row, column), c.height, depth);
    }
  };
  unsigned row = 0;
  MM_ROLLED for (; row + 16 <= rows; row += 16) band.template operator()<8, 2>(row);
  MM_ROLLED for (; row < rows; row += ROWS) band.template operator()<ROWS, 1>(row);
}

// Cuts a row-major matrix into panels. `columns` and `pitch` are multiples of COLUMNS.
MM_INLINE void to_panels(const bfloat16 *matrix, unsigned pitch, Panels<bfloat16> panels,
                         unsigned rows, unsigned columns) {
  const auto strip = [&](const bfloat16 *__restrict from, bfloat16 *__restrict left, bfloat16 *__restrict right) {
    MM_ROLLED for (unsigned row = 0; row < rows; row += ROWS, from += ROWS * pitch, left += LANES, right += LANES) {
      const auto line = [&](unsigned i) { return aie::load_v<COLUMNS>(from + i * pitch); };
      const auto halves = aie::interleave_unzip(aie::concat(line(0), line(1)), aie::concat(line(2), line(3)), PANEL);
      aie::store_v(left, halves.first);
      aie::store_v(right, halves.second);
    }
  };
  MM_ROLLED for (unsigned column = 0; column < columns; column += COLUMNS) {
    strip(matrix + column, panels.at(0, column), panels.at(0, column + PANEL));
  }
}

MM_INLINE Vector rounded(const float *sums) { return Accum(aie::load_v<LANES>(sums)).to_vector<bfloat16>(); }

// Rounds sums into a row-major matrix. `columns` and `pitch` are multiples of COLUMNS.
MM_INLINE void from_panels(Panels<const float> panels, bfloat16 *matrix, unsigned pitch,
                           unsigned rows, unsigned columns) {
  const auto strip = [&](const float *__restrict left, const float *__restrict right, bfloat16 *__restrict to) {
    MM_ROLLED for (unsigned row = 0; row < rows; row += ROWS, to += ROWS * pitch, left += LANES, right += LANES) {
      const auto lines = aie::interleave_zip(rounded(left), rounded(right), PANEL);
      MM_UNROLL for (unsigned i = 0; i < 2; i++) {
        aie::store_v(to + i * pitch, lines.first.extract<COLUMNS>(i));
        aie::store_v(to + (2 + i) * pitch, lines.second.extract<COLUMNS>(i));
      }
    }
  };
  MM_ROLLED for (unsigned column = 0; column < columns; column += COLUMNS) {
    strip(panels.at(0, column), panels.at(0, column + PANEL), matrix + column);
  }
}

// Sets every row of the sums to `bias`, or to zero if that is null.
MM_INLINE void start_sums(Panels<float> sums, const bfloat16 *bias, unsigned columns) {
  MM_ROLLED for (unsigned column = 0; column < columns; column += PANEL) {
    const auto part = bias ? aie::load_v<PANEL>(bias + column) : aie::zeros<bfloat16, PANEL>();
    const auto values = Accum(aie::concat(part, part, part, part)).to_vector<float>();
    float *to = sums.at(0, column);
    MM_ROLLED for (unsigned row = 0; row < sums.height; row += ROWS, to += LANES) aie::store_v(to, values);
  }
}

// Zeroes columns `first` to `end`. Zero weights would not do: they turn an infinity into NaN.
MM_INLINE void clear_columns(Panels<bfloat16> panels, unsigned first, unsigned end) {
  MM_ROLLED for (unsigned column = first / PANEL * PANEL; column < end; column += PANEL) {
    const unsigned kept = column < first ? first - column : 0;
    const auto keep = aie::mask<LANES>::from_uint32(((1u << kept) - 1) * 0x01010101u);
    bfloat16 *at = panels.at(0, column);
    MM_ROLLED for (unsigned row = 0; row < panels.height; row += ROWS, at += LANES) {
      aie::store_v(at, aie::select(aie::zeros<bfloat16, LANES>(), aie::load_v<LANES>(at), keep));
    }
  }
}

}  // namespace mm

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

constexpr unsigned round_up(unsigned count, unsigned multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

// The struct with which the design's buffer of settings begins.
template <class Settings>
MM_INLINE Settings read(const int32_t *settings) {
  return *reinterpret_cast<const Settings *>(settings);
}

// A tile of weights is its bias, padded to 64 bytes, and then its panels.
template <class T>
MM_INLINE T *after_bias(T *tile, unsigned columns) {
  return tile + round_up(columns, LANES);
}

// A matrix in panels of `height` rows.
template <class T>
struct Panels {
  T *data;
  unsigned height;

  MM_INLINE T *at(unsigned row, unsigned column) const {
    return data + column * height + row * PANEL;
  }
  MM_INLINE Panels from(unsigned row, unsigned column) const { return {at(row, column), height}; }
  MM_INLINE operator Panels<const T>() const { return {data, height}; }
};

// A left operand whose panels lie at `offsets`, which are multiples of PANEL. They may overlap.
struct ScatteredPanels {
  const bfloat16 *data;
  const int32_t *offsets;
};

// The same, but each four rows are every other row of eight, from an offset of their own.
struct StridedPanels : ScatteredPanels {
  // For each row, of which every fourth is read.
  const int32_t *starts;
};

namespace detail {

template <unsigned Rows>
MM_INLINE auto load_rows(Panels<const bfloat16> a, unsigned row, unsigned panel) {
  return aie::load_v<Rows * PANEL>(a.at(row, 0) + size_t(panel) * a.height * PANEL);
}

template <unsigned Rows>
MM_INLINE auto load_rows(ScatteredPanels a, unsigned row, unsigned panel) {
  return aie::load_unaligned_v<Rows * PANEL>(a.data + row * PANEL + a.offsets[panel], PANEL);
}

template <unsigned Rows>
MM_INLINE auto load_rows(StridedPanels a, unsigned row, unsigned panel) {
  if constexpr (Rows == ROWS) {
    const bfloat16 *at = a.data + a.starts[row] + a.offsets[panel];
    return aie::filter_even(aie::load_unaligned_v<2 * LANES>(at, PANEL), PANEL);
  } else {
    return aie::concat(load_rows<ROWS>(a, row, panel), load_rows<ROWS>(a, row + ROWS, panel));
  }
}

// Blocks x 2 accumulators stay in registers while the sum runs; both cores have room for 2 x 2.
template <unsigned Rows, unsigned Blocks, bool Accumulate, class Left>
MM_INLINE void multiply_block(Left a, unsigned row, Panels<const bfloat16> b, Panels<float> c,
                              unsigned depth) {
  using Product = aie::mmul<Rows, PANEL, PANEL, bfloat16, bfloat16, accauto>;
  constexpr unsigned size = Rows * PANEL;
  float *const sums[2] = {c.at(row, 0), c.at(row, PANEL)};
  Product totals[2 * Blocks];
  MM_UNROLL for (unsigned i = 0; i < 2 * Blocks; i++) {
    totals[i] = Product(Accumulate ? aie::load_v<size>(sums[i % 2] + i / 2 * size)
                                   : aie::zeros<float, size>());
  }
  const bfloat16 *first = b.at(0, 0), *second = b.at(0, PANEL);
  unsigned panel = 0;
  MM_ROLLED do {
    const auto left = aie::load_v<PANEL * PANEL>(first), right = aie::load_v<PANEL * PANEL>(second);
    MM_UNROLL for (unsigned i = 0; i < Blocks; i++) {
      const auto rows = load_rows<Rows>(a, row + i * Rows, panel);
      totals[2 * i].mac(rows, left);
      totals[2 * i + 1].mac(rows, right);
    }
    first += PANEL * PANEL, second += PANEL * PANEL;
  } while (++panel != depth / PANEL);
  MM_UNROLL for (unsigned i = 0; i < 2 * Blocks; i++) {
    aie::store_v(sums[i % 2] + i / 2 * size, totals[i].template to_vector<float>());
  }
}

}  // namespace detail

// c += a * b, or c = a * b, for a of rows x depth and b of depth x columns.
// `depth` is a positive multiple of PANEL. `a` is any of the kinds of panels above.
template <bool Accumulate = true, class Left = Panels<const bfloat16>>
MM_INLINE void multiply(Left a, Panels<const bfloat16> b, Panels<float> c, unsigned rows,
                        unsigned depth, unsigned columns) {
  const auto band = [&]<unsigned Rows, unsigned Blocks>(unsigned row) {
    unsigned column = 0;
    MM_ROLLED do {
      detail::multiply_block<Rows, Blocks, Accumulate>(a, row, b.from(0, column), c.from(0, column),
                                                       depth);
    } while ((column += COLUMNS) < columns);
  };
  unsigned row = 0;
  MM_ROLLED for (; row + 16 <= rows; row += 16) band.template operator()<8, 2>(row);
  if (rows & 8) band.template operator()<8, 1>(row);
  if (rows & 4) band.template operator()<4, 1>(rows - 4);
}

// Calls visit(height). Decoding has the least height and the shortest calls, so it gets code of
// its own, with no loops or branches over rows.
template <class Visit>
MM_INLINE void with_height(unsigned height, Visit visit) {
  if (height == ROWS) {
    [[clang::always_inline]] visit(ROWS);
  } else {
    [[clang::always_inline]] visit(height);
  }
}

// A loop that steps through a source and a destination.
struct Walk {
  unsigned count, from_stride, to_stride;
};
constexpr Walk ONCE{1, 0, 0};

// Calls visit(from, to) at each step of two loops. Only the inner one is pipelined, so that is
// the longer. The source and the destination must not overlap.
template <class From, class To, class Visit>
MM_INLINE void for_each(const From *from, To *to, Walk first, Walk second, Visit visit) {
  const Walk outer = first.count < second.count ? first : second;
  const Walk inner = first.count < second.count ? second : first;
  if (!outer.count) return;
  const auto line = [&](const From *__restrict from, To *__restrict to) {
    unsigned left = inner.count;
    MM_ROLLED do {
      visit(from, to);
      from += inner.from_stride, to += inner.to_stride;
    } while (--left);
  };
  MM_ROLLED for (unsigned left = outer.count; left;
                 left--, from += outer.from_stride, to += outer.to_stride) {
    line(from, to);
  }
}

// Cuts a row-major matrix into panels. `columns` and `pitch` are multiples of COLUMNS.
MM_INLINE void to_panels(const bfloat16 *matrix, unsigned pitch, Panels<bfloat16> panels,
                         unsigned rows, unsigned columns) {
  const Walk down{rows / ROWS, ROWS * pitch, LANES},
      across{columns / COLUMNS, COLUMNS, COLUMNS * panels.height};
  for_each(matrix, panels.data, across, down, [&](const bfloat16 *from, bfloat16 *to) {
    const auto line = [&](unsigned i) { return aie::load_v<COLUMNS>(from + i * pitch); };
    const auto halves =
        aie::interleave_unzip(aie::concat(line(0), line(1)), aie::concat(line(2), line(3)), PANEL);
    aie::store_v(to, halves.first);
    aie::store_v(to + PANEL * panels.height, halves.second);
  });
}

MM_INLINE Vector rounded(const float *sums) {
  return Accum(aie::load_v<LANES>(sums)).to_vector<bfloat16>();
}

// Rounds sums into a row-major matrix. `columns` and `pitch` are multiples of COLUMNS.
MM_INLINE void from_panels(Panels<const float> panels, bfloat16 *matrix, unsigned pitch,
                           unsigned rows, unsigned columns) {
  const Walk down{rows / ROWS, LANES, ROWS * pitch},
      across{columns / COLUMNS, COLUMNS * panels.height, COLUMNS};
  for_each(panels.data, matrix, across, down, [&](const float *from, bfloat16 *to) {
    const auto lines =
        aie::interleave_zip(rounded(from), rounded(from + PANEL * panels.height), PANEL);
    MM_UNROLL for (unsigned i = 0; i < 2; i++) {
      aie::store_v(to + i * pitch, lines.first.template extract<COLUMNS>(i));
      aie::store_v(to + (2 + i) * pitch, lines.second.template extract<COLUMNS>(i));
    }
  });
}

// Sets every row of the sums to `bias`, or to zero if that is null.
MM_INLINE void start_sums(Panels<float> sums, const bfloat16 *bias, unsigned columns) {
  MM_ROLLED for (unsigned column = 0; column < columns; column += PANEL) {
    const auto part = bias ? aie::load_v<PANEL>(bias + column) : aie::zeros<bfloat16, PANEL>();
    const auto values = Accum(aie::concat(part, part, part, part)).to_vector<float>();
    float *to = sums.at(0, column);
    MM_ROLLED for (unsigned row = 0; row < sums.height; row += ROWS, to += LANES)
        aie::store_v(to, values);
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

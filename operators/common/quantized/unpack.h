// Turns a tile of quantised weights into bfloat16 panels. tiles.py describes the tile.
//
// A code's value fits bfloat16 and a scale is cut into three, so that their products add up to the
// float32 product. That is rounded once. Select conv_even rounding before calling anything here.
#pragma once

#include "matmul.h"

namespace quantized {

using mm::Accum, mm::LANES, mm::PANEL, mm::Vector;
using Shorts = aie::vector<int16, LANES>;

// A run is 16 inputs of a panel, under one scale for each column.
constexpr unsigned VECTORS = 4, RUN = VECTORS * LANES;

struct Encoding {
  unsigned bits, is_float;
  // A float's magnitude times `step`, plus `base`, spells it in bfloat16 unless it is subnormal.
  unsigned step, base;
  // Added to the plane of zeros, which may be absent.
  unsigned zero;
  unsigned scale_planes, zero_planes, offset_planes;
  // The bytes of a plane. A group is 2^run_shift runs.
  unsigned groups, run_shift;
};

namespace detail {

MM_INLINE Shorts all(unsigned bits) { return aie::broadcast<int16, LANES>(int16(bits)); }
MM_INLINE Vector spelled(const Shorts &bits) { return bits.cast_to<bfloat16>(); }
MM_INLINE Vector narrow(const Accum &a) { return a.to_vector<bfloat16>(); }
MM_INLINE Vector one() { return spelled(all(0x3F80)); }

template <class T>
MM_INLINE Shorts bytes(const uint8 *from) {
  return aie::load_v<LANES>(reinterpret_cast<const T *>(from)).unpack().template cast_to<int16>();
}

// Vector `index` of a run of four-bit codes.
template <class T>
MM_INLINE Shorts nibbles(const uint8 *run, unsigned index) {
  const auto pair = aie::load_v<LANES>(run + index / 2 * LANES).cast_to<T>().unpack().unpack();
  return pair.template extract<LANES>(index % 2).template cast_to<int16>();
}

// From 128 to 256, bfloat16 holds just the whole numbers.
MM_INLINE Vector plus_128(const Shorts &seven_bits) {
  return spelled(aie::bit_or(all(0x4300), seven_bits));
}

MM_INLINE Accum add_byte(const Accum &total, const Shorts &byte) {
  const Shorts excess = aie::select(all(0), all(0x4300), aie::lt(byte, all(128)));
  return aie::msc(aie::mac(total, plus_128(aie::bit_and(all(0x7F), byte)), one()), spelled(excess),
                  one());
}

// The float32 that up to four planes spell.
MM_INLINE Accum from_planes(const uint8 *first, unsigned planes, unsigned stride) {
  const auto plane = [&](unsigned i) {
    return i < planes ? bytes<uint8>(first + i * stride) : all(0);
  };
  const Shorts second = plane(1), mantissa = aie::downshift(aie::bit_and(all(0xFE), second), 1);
  const Shorts sign =
      aie::select(all(0x8000), all(0), aie::eq(aie::bit_and(all(1), second), all(0)));
  const Shorts high = aie::bit_or(aie::bit_or(sign, mantissa), aie::upshift(plane(0), 7));
  const Shorts third = aie::upshift(plane(2).cast_to<uint16>(), 8).cast_to<int16>();
  return Accum(
      aie::concat(aie::interleave_zip(aie::bit_or(third, plane(3)), high, 1)).cast_to<float>());
}

template <class T>
MM_INLINE auto for_each_row(const T *columns) {
  return aie::load_v<PANEL>(columns).template grow_replicate<LANES>();
}

}  // namespace detail

class Tile {
 public:
  // Spreads out the tile's scales, zeros and offsets in `scratch`, which also takes a strip.
  MM_INLINE Tile(const Encoding &encoding, const bfloat16 *tile, unsigned depth, unsigned width,
                 bfloat16 *scratch)
      : e_(encoding),
        codes_(reinterpret_cast<const uint8 *>(tile)),
        tables_(scratch),
        depth_(depth),
        width_(width) {
    using namespace detail;
    const uint8 *scales = codes_ + depth * width * e_.bits / 8;
    const uint8 *zeros = scales + e_.scale_planes * e_.groups,
                *offsets = zeros + e_.zero_planes * e_.groups;
    MM_ROLLED for (unsigned at = 0; at < e_.groups; at += LANES) {
      Accum rest = from_planes(scales + at, e_.scale_planes, e_.groups);
      MM_UNROLL for (unsigned part = 0; part < 3; part++) {
        aie::store_v(table(part) + at, narrow(rest));
        rest = aie::msc(rest, narrow(rest), one());
      }
      if (e_.is_float) continue;
      const Shorts zero = e_.zero_planes ? bytes<uint8>(zeros + at) : all(e_.zero);
      aie::store_v(table(ZEROS) + at, narrow(add_byte(aie::zeros<accfloat, LANES>(), zero)));
      const Accum offset = e_.offset_planes ? from_planes(offsets + at, e_.offset_planes, e_.groups)
                                            : aie::zeros<accfloat, LANES>();
      aie::store_v(offset_table() + at, offset.to_vector<float>());
    }
  }

  // The two panels from `column` on, until the next call.
  MM_INLINE mm::Panels<const bfloat16> strip(unsigned column) const {
    using namespace detail;
    const unsigned first = column * depth_ / RUN;
    if (!e_.is_float && e_.bits == 4) {
      unpack<4, true>(first, [](const uint8 *run, unsigned, unsigned i, const Vector &zero) {
        const Accum start = aie::msc(Accum(spelled(all(0xC300))), zero, one());
        return narrow(aie::mac(start, plus_128(nibbles<uint4>(run, i)), one()));
      });
    } else if (!e_.is_float) {
      unpack<8, true>(first, [](const uint8 *run, unsigned, unsigned i, const Vector &zero) {
        return narrow(add_byte(aie::msc(aie::zeros<accfloat, LANES>(), zero, one()),
                               bytes<uint8>(run + i * LANES)));
      });
    } else if (e_.bits == 4) {
      unpack<4, false>(first, [&](const uint8 *run, unsigned, unsigned i, const Vector &) {
        const Shorts code = nibbles<int4>(run, i);
        return value_of(code, aie::bit_and(all(7), code));
      });
    } else if (e_.bits == 6) {
      const uint8 *low_bits = codes_ + depth_ * width_ / 2;
      unpack<4, false>(first, [&](const uint8 *run, unsigned number, unsigned i, const Vector &) {
        const Shorts high = nibbles<int4>(run, i), lows = bytes<uint8>(low_bits + number * LANES);
        const Shorts low = aie::downshift(aie::bit_and(all(3 << 2 * i), lows), 2 * i);
        return value_of(high, aie::bit_or(aie::upshift(aie::bit_and(all(7), high), 2), low));
      });
    } else {
      unpack<8, false>(first, [&](const uint8 *run, unsigned, unsigned i, const Vector &) {
        const Shorts code = bytes<int8>(run + i * LANES);
        return value_of(code, aie::bit_and(all(0x7F), code));
      });
    }
    return {table(STRIP), depth_};
  }

 private:
  enum : unsigned { HIGH, MIDDLE, LOW, ZEROS, OFFSETS, STRIP = OFFSETS + 2 };

  MM_INLINE bfloat16 *table(unsigned index) const { return tables_ + index * e_.groups; }
  MM_INLINE float *offset_table() const { return reinterpret_cast<float *>(table(OFFSETS)); }

  // Read as a normal number v, a subnormal is really 2v less the smallest normal one.
  MM_INLINE Vector value_of(const Shorts &with_sign, const Shorts &magnitude) const {
    using namespace detail;
    const auto bits = aie::mac(aie::accum<acc32, LANES>(all(e_.base)), magnitude, all(e_.step));
    const Vector normal = spelled(bits.to_vector<int16>());
    const Vector subnormal =
        narrow(aie::mac(Accum(spelled(all(0x8080 + e_.base))), normal, spelled(all(0x4000))));
    return spelled(aie::bit_or(aie::bit_and(all(0x8000), with_sign),
                               aie::min(normal, subnormal).cast_to<int16>()));
  }

  // value(run, its number, index, zero) gives a vector of a run, less its zero.
  template <unsigned Bits, bool HasOffsets, class Value>
  MM_INLINE void unpack(unsigned number, Value value) const {
    using namespace detail;
    const auto loop = [&](const uint8 *__restrict run, bfloat16 *__restrict to) {
      unsigned left = mm::COLUMNS * depth_ / RUN;
      MM_ROLLED do {
        const unsigned at = (number >> e_.run_shift) * PANEL;
        const auto of_group = [&](unsigned index) { return for_each_row(table(index) + at); };
        MM_UNROLL for (unsigned i = 0; i < VECTORS; i++) {
          const Vector v = value(run, number, i, of_group(ZEROS));
          Accum weight = aie::mac(aie::mac(aie::mul(v, of_group(LOW)), v, of_group(MIDDLE)), v,
                                  of_group(HIGH));
          if constexpr (HasOffsets)
            weight = aie::add(weight, Accum(for_each_row(offset_table() + at)));
          aie::store_v(to + i * LANES, narrow(weight));
        }
        run += RUN * Bits / 8, to += RUN, number++;
      }
      while (--left);
    };
    loop(codes_ + number * (RUN * Bits / 8), table(STRIP));
  }

  const Encoding e_;
  const uint8 *const codes_;
  bfloat16 *const tables_;
  const unsigned depth_, width_;
};

}  // namespace quantized

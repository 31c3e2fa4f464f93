// x + y over one tile. ELEMENT is float or bfloat16; the sum is float32 either way.
#include <aie_api/aie.hpp>

constexpr unsigned LANES = 32;

extern "C" void add(const ELEMENT *__restrict x, const ELEMENT *__restrict y,
                    ELEMENT *__restrict sum, int32_t count) {
  using Accum = aie::accum<accfloat, LANES>;
  aie::set_rounding(aie::rounding_mode::conv_even);
  for (unsigned i = 0; i < unsigned(count); i += LANES) {
    const Accum left(aie::load_v<LANES>(x + i)), right(aie::load_v<LANES>(y + i));
    aie::store_v(sum + i, aie::add(left, right).to_vector<ELEMENT>());
  }
}

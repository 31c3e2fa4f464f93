#include <aie_api/aie.hpp>

extern "C" void scale(const bfloat16 *__restrict x, bfloat16 *__restrict y, float factor,
                      int32_t count) {
    constexpr int lanes = 32;
    aie::set_rounding(aie::rounding_mode::conv_even);
    const auto factors = aie::broadcast<bfloat16, lanes>(static_cast<bfloat16>(factor));
    for (int done = 0; done < count; done += lanes) {
        const auto product = aie::mul(aie::load_v<lanes>(x + done), factors);
        aie::store_v(y + done, product.to_vector<bfloat16>());
    }
}

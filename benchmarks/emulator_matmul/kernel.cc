#include <aie_api/aie.hpp>

// Tiles are TILE x TILE, stored as row-major blocks of 8 x 8.
constexpr unsigned side = 8, block = side * side, blocks = TILE / side;
using Product = aie::mmul<side, side, side, bfloat16, bfloat16, accauto>;

extern "C" void clear(float *c) {
    for (unsigned done = 0; done < TILE * TILE; done += 16) {
        aie::store_v(c + done, aie::zeros<float, 16>());
    }
}

extern "C" void accumulate(const bfloat16 *__restrict a, const bfloat16 *__restrict b,
                           float *__restrict c) {
    for (unsigned row = 0; row < blocks; row++) {
        for (unsigned column = 0; column < blocks; column++, c += block) {
            Product sum(aie::load_v<block>(c));
            for (unsigned step = 0; step < blocks; step++) {
                sum.mac(aie::load_v<block>(a + (row * blocks + step) * block),
                        aie::load_v<block>(b + (step * blocks + column) * block));
            }
            aie::store_v(c, sum.to_vector<float>());
        }
    }
}

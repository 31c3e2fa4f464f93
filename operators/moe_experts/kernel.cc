// Makes the results of the experts' two products from their sums.
// -DACTIVATION is a formula of operator.toml, which reads as C++. -DGATED says that it has a y.
#include "grouped/product.h"
#include "vector_math.h"

namespace {

using vm::LANES, vm::Real;

constexpr float inf = vm::INFINITE;

VM_INLINE Real clamp(const Real &x, vm::Constant low, vm::Constant high) {
  return vm::clamp(x, Real(low), Real(high));
}

VM_INLINE Real activation(const Real &x, const Real &y) { return ACTIVATION; }

}  // namespace

extern "C" {

// When gated, panels of x and of y take turns in the sums.
void finish(const int32_t *__restrict settings, const float *__restrict sums,
            bfloat16 *__restrict result) {
  vm::begin();
  const auto s = mm::read<grouped::Settings>(settings);
  if (!s.activates) return grouped::round_sums(s, sums, result);
  const unsigned panel = s.height * mm::PANEL;
  const mm::Walk across{s.width / (mm::PANEL << GATED), panel << GATED, panel},
      down{s.height / mm::ROWS, LANES, LANES};
  mm::for_each(sums, result, across, down, [&](const float *from, bfloat16 *to) {
    vm::store(to, activation(Real(aie::load_v<LANES>(from)),
                             Real(aie::load_v<LANES>(from + GATED * panel))));
  });
}
}

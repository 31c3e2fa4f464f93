// The AIE API for the host: the calls known to build for AIE2 and AIE2P, with their numerics.
// It works only through the emulator's toolchain, which adds the access checks and the counters.
#pragma once

// The real header brings these in, and kernels rely on that.
#include <algorithm>
#include <array>
#include <cassert>
#include <climits>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#include "../host/arithmetic.hpp"
#include "../host/compare.hpp"
#include "../host/convert.hpp"
#include "../host/elementary.hpp"
#include "../host/intrinsics.hpp"
#include "../host/iterator.hpp"
#include "../host/lookup.hpp"
#include "../host/memory.hpp"
#include "../host/mmul.hpp"
#include "../host/multiply.hpp"
#include "../host/reduce.hpp"
#include "../host/reshape.hpp"

// The convolutions share their kernels; the settings that a design passes tell them apart.
#include "convolution/kernels.h"

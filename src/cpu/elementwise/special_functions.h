// The tier 2 functions that the C library lacks, with its conventions for special values.
#pragma once

namespace tilewright::cpu {

float inverse_error_function(float x);
float bessel_i0(float x);

}  // namespace tilewright::cpu

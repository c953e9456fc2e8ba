// The elementwise formulas on single floats.
#pragma once

#include "numeric/scalar.h"
#include "tilewright/function.h"

namespace tilewright::scalar {

#include "numeric/functions-inl.h"

}  // namespace tilewright::scalar

// The whole public API.
#pragma once

#include "tilewright/ascend.h"       // IWYU pragma: export
#include "tilewright/attention.h"    // IWYU pragma: export
#include "tilewright/call.h"         // IWYU pragma: export
#include "tilewright/compare.h"      // IWYU pragma: export
#include "tilewright/device.h"       // IWYU pragma: export
#include "tilewright/dtype.h"        // IWYU pragma: export
#include "tilewright/elementwise.h"  // IWYU pragma: export
#include "tilewright/error.h"        // IWYU pragma: export
#include "tilewright/experts.h"      // IWYU pragma: export
#include "tilewright/function.h"     // IWYU pragma: export
#include "tilewright/layout.h"       // IWYU pragma: export
#include "tilewright/matmul.h"       // IWYU pragma: export
#include "tilewright/model.h"        // IWYU pragma: export
#include "tilewright/norm.h"         // IWYU pragma: export
#include "tilewright/operand.h"      // IWYU pragma: export
#include "tilewright/plan.h"         // IWYU pragma: export
#include "tilewright/platform.h"     // IWYU pragma: export
#include "tilewright/quant.h"        // IWYU pragma: export
#include "tilewright/reduce.h"       // IWYU pragma: export
#include "tilewright/rope.h"         // IWYU pragma: export
#include "tilewright/tensor.h"       // IWYU pragma: export
#include "tilewright/threads.h"      // IWYU pragma: export
#include "tilewright/tokens.h"       // IWYU pragma: export
#include "tilewright/weight.h"       // IWYU pragma: export

// A seeded transpose or change of layout.
#pragma once

#include "random_call.h"

namespace tilewright {

class RandomLayout : public RandomCall {
 public:
  static constexpr unsigned kSeeds = 1500;

  RandomLayout(unsigned seed, Size size) : RandomCall(seed, size) {
    const DType dtype = pick({DType::kUInt8, DType::kUInt8, DType::kInt16, DType::kInt16,
                              DType::kUInt32, DType::kInt64, DType::kComplex128});
    if (chance(10)) {
      const Place x = place(any_shape(2 + static_cast<int>(below(3))), dtype, chance(3));
      finish([=, this] { return prepare_to_nz(view(x)); });
      return;
    }
    const Dims shape = any_shape(1 + static_cast<int>(below(chance(4) ? 8 : 4)));
    Place x = place(shape, dtype, chance(4));
    if (chance(12)) x.strides[static_cast<int>(below(shape.rank()))] = 0;
    Dims perm;
    for (int axis = 0; axis < shape.rank(); ++axis) perm = perm.append(axis);
    for (int axis = shape.rank() - (chance(4) ? 2 : 1); axis > 0; --axis) {
      std::swap(perm[axis], perm[static_cast<int>(below(axis + 1))]);
    }
    finish([=, this] { return prepare_transpose(view(x), {.perm = perm}); });
  }
};

}  // namespace tilewright

// A seeded call of a strict elementwise function, a cast or a lookup.
#pragma once

#include "core/functions.h"
#include "random_call.h"

namespace tilewright {

class RandomElementwise : public RandomCall {
 public:
  static constexpr unsigned kSeeds = 2000;

  RandomElementwise(unsigned seed, Size size)
      : RandomCall(seed, size), shape_(any_shape(static_cast<int>(below(5)))) {
    if (chance(4)) {
      const Place x = operand(any_real());
      const DType dtype = any_real();
      finish([=, this] { return prepare_cast(view(x), dtype); }, maybe_over(x));
    } else if (chance(8)) {
      const Place table = place({chance(10) ? 0 : up_to(9)}, any_real());
      const Place index = operand(chance(2) ? DType::kInt32 : any_integer());
      finish([=, this] { return prepare_take(view(table), view(index)); });
    } else {
      apply(static_cast<Function>(below(static_cast<int>(Function::kRsqrt) + 1)));
    }
  }

 private:
  DType any_integer() { return static_cast<DType>(static_cast<int>(DType::kInt8) + below(8)); }
  DType any_real() { return static_cast<DType>(below(static_cast<int>(DType::kFloat64) + 1)); }

  Place operand(DType dtype, bool broadcasts = false) {
    Dims shape = shape_.slice(broadcasts ? static_cast<int>(below(shape_.rank() + 1)) / 2 : 0,
                              shape_.rank());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (broadcasts && chance(2)) shape[axis] = 1;
    }
    return place(shape, dtype, chance(6));
  }

  std::vector<Place> maybe_over(const Place& x) {
    return chance(4) ? std::vector{x} : std::vector<Place>{};
  }

  void apply(Function function) {
    const FunctionInfo& info = info_of(function);
    const bool integers = info.takes_integers && chance(2);
    const DType dtype = integers ? any_integer() : any_float();
    const bool mixes = !integers && info.floats == Lanes::kFloats && chance(4);
    std::vector<Optional> places = {operand(dtype, info.inputs() > 1 && chance(4))};
    const std::vector<Place> over = maybe_over(*places[0]);  // NOLINT(*-optional-access)
    for (int index = 1; index < info.inputs(); ++index) {
      const DType other = mixes ? any_float() : dtype;
      places.push_back(
          chance(4) ? Optional()
                    : operand(function == Function::kLdexp ? any_integer() : other, chance(2)));
    }
    if (info.inputs() == 2 && function != Function::kLdexp && chance(3))
      std::swap(places[0], places[1]);
    finish(
        [=, this] {
          std::vector<Operand> operands;
          operands.reserve(places.size());
          for (const Optional& where : places)
            operands.push_back(where ? Operand(view(*where)) : Operand(3.0));
          return prepare_elementwise(function, operands);
        },
        over);
  }

  Dims shape_;
};

}  // namespace tilewright

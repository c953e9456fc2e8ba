// Keeps the calling thread's floating-point mode out of results.
#pragma once

#include <cfenv>

namespace tilewright {

/// For its lifetime: round to nearest, subnormals kept, no traps.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

/// The nearest float32, in any mode.
inline float nearest_float(double value) {
  if (static_cast<float>(value) == value) return static_cast<float>(value);
  const DefaultFloatEnvironment environment;
  // Volatile, or the compiler may convert before or after the mode holds.
  const volatile double wide = value;
  const volatile auto narrow = static_cast<float>(wide);
  return narrow;
}

}  // namespace tilewright

// Keeps the calling thread's floating-point mode out of results.
#pragma once

#include <cfenv>
#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tilewright {

/// For its lifetime: round to nearest, subnormals kept, no traps.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    if (is_default_) return;
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() {
    if (!is_default_) std::fesetenv(&saved_);
#ifdef __x86_64__
    if (_mm_getcsr() != mxcsr_) _mm_setcsr(mxcsr_);  // The caller doesn't see our flags.
#endif
  }

 private:
#ifdef __x86_64__
  // Saving and loading the whole x87 environment takes longer than a small operator.
  [[nodiscard]] bool has_default_modes() const {
    constexpr unsigned kDefaultMxcsr = 0x1F80;
    constexpr unsigned kFlags = _MM_EXCEPT_MASK;
    constexpr unsigned kDefaultX87 = 0x37F;
    std::uint16_t x87 = 0;  // NOLINT(misc-const-correctness): the instruction writes it.
    asm volatile("fnstcw %0" : "=m"(x87));
    return (mxcsr_ & ~kFlags) == kDefaultMxcsr && x87 == kDefaultX87;
  }

  unsigned mxcsr_ = _mm_getcsr();
  bool is_default_ = has_default_modes();
#else
  bool is_default_ = false;
#endif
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

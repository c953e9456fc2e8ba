// The instructions that products use beyond those of Highway's targets.
#pragma once

#include <cstdint>

namespace tilewright::cpu {

/// Each extends one target: AVX-VNNI that of AVX2, the next two that of AVX-512 with VNNI, and i8mm
/// that of NEON with dot products. AMX includes AVX-512's bfloat16.
enum class Extension : std::uint8_t { kNone, kAvxVnni, kAvx512Bf16, kAmx, kI8mm };

/// That of the instruction set in use.
Extension extension();

}  // namespace tilewright::cpu

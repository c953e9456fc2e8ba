// Shared memory by 32-bit addresses, which take half the registers of pointers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tilewright::cuda {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The inverse of `shared_address`.
template <class Value = std::byte>
__device__ __forceinline__ Value* in_shared(std::uint32_t address) {
  return static_cast<Value*>(__cvta_shared_to_generic(address));
}

}  // namespace tilewright::cuda

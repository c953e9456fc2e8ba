#include "cuda/runtime/context.h"

#include <cudaTypedefs.h>
#include <fmt/format.h>

#include "tilewright/error.h"

namespace tilewright::cuda {
namespace {

struct ContextFunctions {
  PFN_cuCtxGetCurrent_v4000 get =
      reinterpret_cast<PFN_cuCtxGetCurrent_v4000>(driver_function("cuCtxGetCurrent"));
  PFN_cuCtxSetCurrent_v4000 set =
      reinterpret_cast<PFN_cuCtxSetCurrent_v4000>(driver_function("cuCtxSetCurrent"));
};

const ContextFunctions& contexts() {
  static const ContextFunctions functions;
  return functions;
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw DeviceError(fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status)));
}

void* driver_function(const char* name) {
  void* found = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault),
        "looking for a function of the driver");
  if (found == nullptr) throw DeviceError(fmt::format("this CUDA driver has no {}", name));
  return found;
}

DeviceScope::DeviceScope(int device) {
  int current = -1;
  if (contexts().get(&previous_) == CUDA_SUCCESS && previous_ != nullptr)
    check(cudaGetDevice(&current), "reading the current device");
  if (current == device) return;
  check(cudaSetDevice(device), "selecting a device");
  restore_ = contexts().set;
}

DeviceScope::~DeviceScope() {
  if (restore_ != nullptr) restore_(previous_);
}

}  // namespace tilewright::cuda

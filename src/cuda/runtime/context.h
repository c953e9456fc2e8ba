// Thin helpers over the CUDA runtime.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string_view>

namespace tilewright::cuda {

/// Throws DeviceError on failure, and leaves no error behind for the next call.
void check(cudaError_t status, std::string_view doing);

/// A function of the driver's, as CUDA 12.0 declares it. It is asked for at run time, so that the
/// library loads without a driver.
void* driver_function(const char* name);

/// Gives the thread a context on a device, and afterwards puts back the one that it had, or none.
/// A new thread has none, and the runtime then names device 0: the driver's functions would fail,
/// and selecting that device again would make a context there.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUcontext previous_ = nullptr;
  /// Null if the context was left alone.
  CUresult (*restore_)(CUcontext) = nullptr;
};

}  // namespace tilewright::cuda

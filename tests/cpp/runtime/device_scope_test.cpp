// DeviceScope on a model of CUDA with two GPUs, which stands in for the runtime's library.

#include <gtest/gtest.h>

#include <array>
#include <set>
#include <string_view>

#include "cuda/runtime/context.h"

struct CUctx_st {  // NOLINT(readability-identifier-naming): CUDA's name.
  int device;
};

namespace {

std::array<CUctx_st, 2> primary = {{{0}, {1}}};
std::set<int> devices_with_context;
CUcontext current = nullptr;

CUresult get_current(CUcontext* context) {
  *context = current;
  return CUDA_SUCCESS;
}

CUresult set_current(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDevice(int* device) {
  *device = current == nullptr ? 0 : current->device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  devices_with_context.insert(device);
  current = &primary.at(device);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*status*/) {
  *function = std::string_view(name) == "cuCtxGetCurrent" ? reinterpret_cast<void*>(get_current)
                                                          : reinterpret_cast<void*>(set_current);
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return ""; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace tilewright::cuda {
namespace {

// Returns the context that a call on `device` runs in, from a thread that has `before`.
CUcontext context_of_call(CUcontext before, int device) {
  devices_with_context.clear();
  current = before;
  const DeviceScope scope(device);
  return current;
}

TEST(DeviceScope, GivesANewThreadAContextOnlyOnTheCallsDevice) {
  for (const int device : {0, 1}) {
    EXPECT_EQ(context_of_call(nullptr, device), &primary.at(device));
    EXPECT_EQ(devices_with_context, std::set{device});
    EXPECT_EQ(current, nullptr);
  }
}

TEST(DeviceScope, PutsBackTheThreadsOwnContext) {
  CUctx_st own{0};
  EXPECT_EQ(context_of_call(&own, 1), &primary[1]);
  EXPECT_EQ(devices_with_context, std::set{1});
  EXPECT_EQ(current, &own);
}

TEST(DeviceScope, StaysInAContextThatIsOnTheDevice) {
  CUctx_st own{1};
  EXPECT_EQ(context_of_call(&own, 1), &own);
  EXPECT_TRUE(devices_with_context.empty());
}

}  // namespace
}  // namespace tilewright::cuda

// The CUDA back end of a build without the toolkit: there are no devices.

#include "cuda/backend.h"
#include "cuda/runtime/harness.h"
#include "tilewright/error.h"

namespace tilewright::cuda {
namespace {

[[noreturn]] void refuse() {
  throw DeviceError("this build of Tilewright has no CUDA: build it again with nvcc on the PATH");
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter)
int device_count() { return 0; }
const Platform& platform(int) { refuse(); }
void run(const QuantProblem&, const RowTiling&, const Queue&) { refuse(); }
void run(const ReduceProblem&, const ReduceTiling&, const Queue&) { refuse(); }
void run(const MatmulProblem&, const MatmulTiling&, const Queue&) { refuse(); }
void run(const CopyProblem&, const CopyTiling&, const Queue&) { refuse(); }
void run(const ElementwiseProblem&, const ElementwiseTiling&, const Queue&) { refuse(); }
void run(const AttentionProblem&, const AttentionTiling&, const Queue&) { refuse(); }
void run(const HeadProblem&, const HeadTiling&, const Queue&) { refuse(); }
void run(const SelectProblem&, const TokenTiling&, const Queue&) { refuse(); }
void run(const SampleProblem&, const TokenTiling&, const Queue&) { refuse(); }
void run(const TopkProblem&, const TokenTiling&, const Queue&) { refuse(); }
void run(const RouteProblem&, const TokenTiling&, const Queue&) { refuse(); }
void run(const PermuteProblem&, const TokenTiling&, const Queue&) { refuse(); }
void run(const CombineProblem&, const TokenTiling&, const Queue&) { refuse(); }
std::size_t free_memory(int) { refuse(); }
std::shared_ptr<std::byte> allocate(std::size_t, int) { refuse(); }
std::shared_ptr<void> create_stream(int) { refuse(); }
void copy(void*, const void*, std::size_t, const Queue&) { refuse(); }
void synchronize(const Queue&) { refuse(); }
std::shared_ptr<void> capture(const std::function<void()>&, const Queue&) { refuse(); }
void launch_graph(void*, const Queue&) { refuse(); }
void transfer(void*, const void*, std::size_t, int) { refuse(); }
void stream_copy(void*, const void*, std::size_t, void*) { refuse(); }
std::vector<double> time_graph(const std::function<void(void*)>&, int) { refuse(); }
// NOLINTEND(readability-named-parameter)

}  // namespace tilewright::cuda

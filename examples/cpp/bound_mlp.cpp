// Binds a small W8A8 feed-forward block once and launches it many times, on a GPU if there is one.
// With the argument "cpu", it stays on the CPU.

#include <tilewright/tilewright.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

namespace tw = tilewright;

namespace {

constexpr std::int64_t kHidden = 64;
constexpr std::int64_t kInner = 64;

template <class Work>
double microseconds_each(const tw::DeviceStream& stream, const Work& work) {
  constexpr int kTimes = 20000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kTimes; ++i) work();
  stream.synchronize();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
             .count() /
         kTimes;
}

}  // namespace

int main(int count, char** words) try {
  const bool on_cpu =
      tw::cuda_device_count() == 0 || (count > 1 && std::string_view(words[1]) == "cpu");
  const tw::Device device = on_cpu ? tw::Device::cpu() : tw::Device::cuda();
  const std::vector<std::int8_t> ones(3 * kInner * kHidden, 1);
  const std::vector<float> input(kHidden, 1);
  std::vector<float> output(kHidden);

  const tw::DeviceStream stream(device);
  const tw::DeviceBuffer weights(ones.size(), device);
  const tw::DeviceBuffer x(kHidden * sizeof(float), device);
  const tw::DeviceBuffer y(kHidden * sizeof(float), device);
  stream.copy(weights.data(), ones.data(), weights.size());

  const tw::Spec row{.shape = {1, kHidden}, .dtype = tw::DType::kFloat32};
  const tw::MlpWeights block{
      .gate_up = weights.view({.shape = {2 * kInner, kHidden}, .dtype = tw::DType::kInt8}),
      .gate_up_scale = 1.0F / kHidden,
      .down = weights.view({.shape = {kHidden, kInner}, .dtype = tw::DType::kInt8},
                           2 * kInner * kHidden),
      .down_scale = 1.0F / kInner};

  const auto call = tw::prepare_quant_mlp(x.view(row), block);
  const tw::BoundCall mlp = call->bind(std::array{y.view(row)}, {.stream = stream.handle()});

  stream.copy(x.data(), input.data(), x.size());
  mlp.launch();
  stream.copy(output.data(), y.data(), y.size());
  stream.synchronize();

  const tw::DeviceGraph graph(device, [&](const tw::DeviceStream& on) { mlp.launch(on.handle()); });
  graph.launch(stream);

  std::cout << "silu(1) is " << output[0] << " on " << to_string(device) << '\n'
            << microseconds_each(stream, [&] { mlp.launch(); }) << " us for a launch\n"
            << microseconds_each(stream, [&] { graph.launch(stream); }) << " us for a graph\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

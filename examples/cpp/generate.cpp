// Generates from token ids with a small model of made-up weights, on a GPU if there is one. With
// the argument "cpu", it stays on the CPU, and prints the same.

#include <tilewright/tilewright.h>

#include <cstdint>
#include <exception>
#include <iostream>
#include <random>
#include <string_view>
#include <vector>

namespace tw = tilewright;

namespace {

constexpr std::int64_t kVocabulary = 500;
constexpr std::int64_t kHidden = 128;
constexpr std::int64_t kInner = 320;
constexpr std::int64_t kHeads = 2;

// Stands in for a checkpoint. It owns the tensors' memory, so it must outlive the model.
class MadeUp {
 public:
  explicit MadeUp(tw::Device device) : stream_(device) {}

  tw::Tensor tensor(const tw::Dims& shape, float centre) {
    const std::vector<float> values = draw(shape, centre);
    const tw::DeviceBuffer& buffer =
        buffers_.emplace_back(values.size() * sizeof(float), stream_.device());
    stream_.copy(buffer.data(), values.data(), buffer.size());
    stream_.synchronize();
    return buffer.view({.shape = shape, .dtype = tw::DType::kFloat32});
  }

  tw::Projection projection(std::int64_t rows, std::int64_t columns) {
    const std::vector<float> values = draw({rows, columns}, 0);
    const tw::Tensor floats(values.data(), tw::DType::kFloat32, {rows, columns});
    const tw::Weight weight =
        tw::quantize_weight(floats, tw::WeightFormat::kInt8, {.rotate = true});
    return {{.weight = weight.to(stream_.device())}};
  }

 private:
  std::vector<float> draw(const tw::Dims& shape, float centre) {
    std::vector<float> values(shape.product());
    for (float& value : values)
      value = centre + (static_cast<float>(random_() % 256) - 127.5F) / 512;
    return values;
  }

  std::minstd_rand random_;  // NOLINT(*-random-generator-seed): every run gets the same weights.
  tw::DeviceStream stream_;
  std::vector<tw::DeviceBuffer> buffers_;
};

}  // namespace

int main(int count, char** words) try {
  const bool on_cpu =
      tw::cuda_device_count() == 0 || (count > 1 && std::string_view(words[1]) == "cpu");
  MadeUp source(on_cpu ? tw::Device::cpu() : tw::Device::cuda());
  const auto make_layer = [&] {
    return tw::DecoderLayer{.attention_norm = source.tensor({kHidden}, 1),
                            .qkv = source.projection(3 * kHidden, kHidden),
                            .output = source.projection(kHidden, kHidden),
                            .mlp_norm = source.tensor({kHidden}, 1),
                            .gate_up = source.projection(2 * kInner, kHidden),
                            .down = source.projection(kHidden, kInner)};
  };
  const tw::ModelWeights weights{.embedding = source.tensor({kVocabulary, kHidden}, 0),
                                 .layers = {make_layer(), make_layer()},
                                 .final_norm = source.tensor({kHidden}, 1),
                                 .head = source.projection(kVocabulary, kHidden)};

  const tw::Model model(
      weights,
      {.heads = kHeads, .kv_heads = kHeads, .head_dim = kHidden / kHeads, .max_context = 256});
  tw::Job job = model.submit(
      {{.tokens = {1, 2, 3}, .max_tokens = 8, .sampling = {.temperature = 0.8F, .seed = 7}}});
  for (std::size_t shown = 0; job.advance();) {
    for (const tw::Token token : job.result(0, shown).tokens) {
      std::cout << token << ' ';
      ++shown;
    }
  }

  const tw::Generation generation = job.result(0);
  std::vector<tw::Token> whole = {1, 2, 3};
  whole.insert(whole.end(), generation.tokens.begin(), generation.tokens.end());
  const std::vector<float> scores = model.score(whole);
  const bool agrees = std::vector(scores.begin() + 2, scores.end()) == generation.logprobs;
  std::cout << (agrees ? "\nscoring gives the same bits\n" : "\nscoring differs\n");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

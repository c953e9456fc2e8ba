// A replayed core: its buffers, and the copies that fill and drain them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "ascend/replay/buffer.h"
#include "ascend/replay/global_memory.h"
#include "ascend/replay/levels.h"
#include "tilewright/ascend.h"

namespace tilewright::ascend {

/// Bursts of `bytes` between `address` and `offset` in a buffer, repeated along each level.
struct Transfer {
  std::byte* address = nullptr;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::vector<Level> levels{};
  /// Rows follow each other without padding.
  bool compact = false;
};

/// Lines of `bytes`, `pitch` apart in a buffer, at any places in global memory.
struct Lines {
  std::int64_t count = 0;
  std::int64_t bytes = 0;
  std::int64_t pitch = 0;
  std::int64_t offset = 0;
  std::function<std::byte*(std::int64_t line)> address;
};

enum class Store : std::uint8_t { kPlain, kAddFloats, kAddIntegers, kMaxWords };

/// Every copy is held to the instructions' limits, and throws ReplayError beyond them.
class Core {
 public:
  Core(const Plan& plan, const Platform& platform, GlobalMemory& memory, ReplayReport& report);

  /// Becomes another core, whose buffers hold nothing.
  void become(int id);
  [[nodiscard]] int id() const { return id_; }

  Buffer& operator[](std::string_view name);
  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }

  /// DataCopyPad. Levels that the hardware can't take are software loops.
  void load(Buffer& buffer, Transfer transfer);
  void store(const Buffer& buffer, Transfer transfer, Store mode = Store::kPlain);
  /// As few of those as the lines' addresses allow.
  void load(Buffer& buffer, const Lines& lines);
  void store(const Buffer& buffer, const Lines& lines);

  /// One NDDMA instruction, whose `bytes` are an element's.
  void load_strided(Buffer& buffer, Transfer transfer);
  /// ND to NZ: `lines` become fractals, with zeros after a line's end and the last line.
  void load_fractals(Buffer& buffer, std::int64_t offset, const std::byte* address, Level lines,
                     std::int64_t bytes);

  /// Elements side by side in a buffer. Unless they are in global memory too, the scalar unit
  /// moves them.
  void load_elements(Buffer& buffer, const Lines& elements);
  void store_elements(const Buffer& buffer, const Lines& elements);
  /// The scalar unit's read of one element, which lasts until the next.
  const std::byte* read_scalar(const std::byte* address, int bytes);

 private:
  template <class Burst>
  void copy(const Buffer& buffer, Transfer& transfer, const Burst& burst);
  void count_bursts(std::int64_t count, std::int64_t bytes);
  void read(std::byte* target, const std::byte* address, std::int64_t bytes);
  void write(std::byte* address, const std::byte* source, std::int64_t bytes, Store mode);

  const Platform& platform_;
  GlobalMemory& memory_;
  ReplayReport& report_;
  std::vector<Buffer> buffers_;
  std::array<std::byte, 8> scalar_{};
  int id_ = 0;
};

}  // namespace tilewright::ascend

#include "ascend/replay/core.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "plan/ascend/chip.h"

namespace tilewright::ascend {
namespace {

void limit(std::string_view what, std::int64_t value, std::int64_t most) {
  if (value > most)
    throw ReplayError(fmt::format("a copy has {} {}, over the {} allowed", value, what, most));
}

// Orders the levels as the buffer does, and joins those that continue a burst on both sides.
void simplify(Transfer& transfer) {
  std::vector<Level>& levels = transfer.levels;
  if (std::ranges::any_of(levels, [](const Level& level) { return level.count == 0; }))
    transfer.bytes = 0;
  std::erase_if(levels, [](const Level& level) { return level.count == 1; });
  std::ranges::sort(levels, {}, &Level::local);
  while (!levels.empty() && levels[0].global == transfer.bytes &&
         levels[0].local == transfer.bytes) {
    transfer.bytes *= levels[0].count;
    levels.erase(levels.begin());
  }
}

// Calls `visit(transfer)` for each stretch of lines that lie one stride apart.
template <class Visit>
void for_each_stretch(const Lines& lines, const Visit& visit) {
  for (std::int64_t first = 0, end = 0; first < lines.count; first = end) {
    std::byte* address = lines.address(first);
    end = first + 1;
    const std::int64_t stride = end < lines.count ? lines.address(end) - address : 0;
    while (end < lines.count && lines.address(end) == address + (end - first) * stride) ++end;
    visit(Transfer{.address = address,
                   .offset = lines.offset + times({first, lines.pitch}),
                   .bytes = lines.bytes,
                   .levels = {{.count = end - first, .global = stride, .local = lines.pitch}}});
  }
}

bool are_side_by_side(const Lines& elements) {
  for (std::int64_t i = 1; i < elements.count; ++i) {
    if (elements.address(i) != elements.address(0) + i * elements.bytes) return false;
  }
  return elements.count > 0;
}

template <class Value, class Combine>
void update(std::byte* address, const std::byte* source, std::int64_t bytes,
            const Combine& combine) {
  for (std::int64_t at = 0; at < bytes; at += sizeof(Value)) {
    write_element<Value>(
        address + at, combine(read_element<Value>(address + at), read_element<Value>(source + at)));
  }
}

}  // namespace

Core::Core(const Plan& plan, const Platform& platform, GlobalMemory& memory, ReplayReport& report)
    : platform_(platform), memory_(memory), report_(report) {
  for (const std::string_view name : kMemories) {
    std::int64_t end = 0;
    for (const Allocation& allocation : plan.allocations) {
      if (allocation.memory != name) continue;
      const std::int64_t address = round_up(end, allocation.alignment);
      end = address + times({allocation.bytes, allocation.copies});
      if (end > capacity_of(name, platform)) {
        throw ReplayError(fmt::format("overflow: {} ends at byte {} of {}, which has {}",
                                      allocation.name, end, name, capacity_of(name, platform)));
      }
      buffers_.emplace_back(allocation, address);
    }
  }
}

void Core::become(int id) {
  id_ = id;
  for (Buffer& buffer : buffers_) buffer.next();
}

Buffer& Core::operator[](std::string_view name) {
  for (Buffer& buffer : buffers_) {
    if (buffer.allocation().name == name) return buffer;
  }
  throw ReplayError(fmt::format("the plan has no buffer named {}", name));
}

void Core::count_bursts(std::int64_t count, std::int64_t bytes) {
  const auto magnitude =
      static_cast<std::size_t>(std::bit_width(static_cast<std::uint64_t>(bytes)));
  report_.shortest_burst = report_.bursts.empty() ? bytes : std::min(report_.shortest_burst, bytes);
  report_.longest_burst = std::max(report_.longest_burst, bytes);
  report_.bursts.resize(std::max(report_.bursts.size(), magnitude));
  report_.bursts[magnitude - 1] += count;
  report_.mean_burst += static_cast<double>(count * bytes);  // The Machine divides it in the end.
}

void Core::read(std::byte* target, const std::byte* address, std::int64_t bytes) {
  memory_.note_read(address, bytes, id_);
  std::memcpy(target, address, bytes);
  report_.bytes_loaded += bytes;
  report_.core_bytes.at(id_) += bytes;
}

void Core::write(std::byte* address, const std::byte* source, std::int64_t bytes, Store mode) {
  report_.bytes_stored += bytes;
  report_.core_bytes.at(id_) += bytes;
  if (mode == Store::kPlain) {
    memory_.note_write(address, bytes, id_);
    std::memcpy(address, source, bytes);
    return;
  }
  memory_.note_update(address, bytes, id_);
  if (mode == Store::kAddFloats) update<float>(address, source, bytes, std::plus());
  if (mode == Store::kAddIntegers) update<std::uint32_t>(address, source, bytes, std::plus());
  if (mode == Store::kMaxWords) update<std::uint32_t>(address, source, bytes, std::ranges::max);
}

template <class Burst>
void Core::copy(const Buffer& buffer, Transfer& transfer, const Burst& burst) {
  simplify(transfer);
  if (transfer.bytes == 0) return;
  limit("bytes in a row", transfer.bytes, kMaxCopyRowBytes);
  buffer.check_aligned(transfer.offset, "a copy");
  std::int64_t bursts = 1;
  std::int64_t instructions = 1;
  int in_hardware = 0;
  for (const Level& level : transfer.levels) {
    const bool is_rows = &level == transfer.levels.data();
    // A stride is a gap from one row's end to the next one's start, and can't be negative.
    if (instructions == 1 && level.global >= (is_rows ? transfer.bytes : 0) &&
        in_hardware <= (is_new(platform_) ? kLoopLevels : 0)) {
      limit(is_rows ? "rows" : "loops", level.count, is_rows ? kMaxCopyRows : kMaxLoops);
      ++in_hardware;
    } else {
      instructions *= level.count;
    }
    const bool is_compact = is_rows && in_hardware == 1 && transfer.compact && is_new(platform_) &&
                            level.local == transfer.bytes;
    if (!is_compact) buffer.check_aligned(transfer.offset + level.local, "a copy's row");
    bursts *= level.count;
  }
  report_.copy_instructions += instructions;
  count_bursts(bursts, transfer.bytes);
  for_each_point(transfer.levels, [&](std::int64_t global, std::int64_t local) {
    burst(transfer.address + global, transfer.offset + local);
  });
}

void Core::load(Buffer& buffer, Transfer transfer) {
  copy(buffer, transfer, [&](const std::byte* address, std::int64_t offset) {
    read(buffer.write(offset, transfer.bytes), address, transfer.bytes);
  });
}

void Core::store(const Buffer& buffer, Transfer transfer, Store mode) {
  copy(buffer, transfer, [&](std::byte* address, std::int64_t offset) {
    write(address, buffer.read(offset, transfer.bytes), transfer.bytes, mode);
  });
}

void Core::load(Buffer& buffer, const Lines& lines) {
  for_each_stretch(lines, [&](Transfer transfer) { load(buffer, std::move(transfer)); });
}

void Core::store(const Buffer& buffer, const Lines& lines) {
  for_each_stretch(lines, [&](Transfer transfer) { store(buffer, std::move(transfer)); });
}

void Core::load_strided(Buffer& buffer, Transfer transfer) {
  if (!is_new(platform_)) throw ReplayError(fmt::format("{} has no NDDMA", platform_.name));
  std::vector<Level>& levels = transfer.levels;
  std::erase_if(levels, [](const Level& level) { return level.count == 1; });
  limit("axes", std::ssize(levels), kMaxNddmaAxes);
  buffer.check_aligned(transfer.offset, "a copy");
  std::ranges::sort(levels, {}, [](const Level& level) { return std::abs(level.global); });
  std::int64_t burst = transfer.bytes;
  std::int64_t total = transfer.bytes;
  for (const Level& level : levels) {
    limit("elements on an axis", level.count, kMaxNddmaSize);
    if (level.global == burst) burst *= level.count;
    total *= level.count;
  }
  ++report_.copy_instructions;
  count_bursts(total / burst, burst);
  for_each_point(levels, [&](std::int64_t global, std::int64_t local) {
    read(buffer.write(transfer.offset + local, transfer.bytes), transfer.address + global,
         transfer.bytes);
  });
}

void Core::load_fractals(Buffer& buffer, std::int64_t offset, const std::byte* address, Level lines,
                         std::int64_t bytes) {
  buffer.check_aligned(offset, "a copy");
  const std::int64_t column_bytes = round_up(lines.count, kFractalRows) * kBlockBytes;
  const std::int64_t size = ceil_div(bytes, kBlockBytes) * column_bytes;
  std::byte* fractals = buffer.write(offset, size);
  std::fill_n(fractals, size, std::byte{});
  for (std::int64_t line = 0; line < lines.count; ++line) {
    for (std::int64_t first = 0; first < bytes; first += kBlockBytes) {
      read(fractals + first / kBlockBytes * column_bytes + line * kBlockBytes,
           address + line * lines.global + first, std::min(kBlockBytes, bytes - first));
    }
  }
  ++report_.copy_instructions;
  count_bursts(lines.count, bytes);
}

void Core::load_elements(Buffer& buffer, const Lines& elements) {
  if (are_side_by_side(elements)) {
    load(buffer, Transfer{.address = elements.address(0),
                          .offset = elements.offset,
                          .bytes = elements.count * elements.bytes});
    return;
  }
  report_.scalar_accesses += elements.count;
  for (std::int64_t i = 0; i < elements.count; ++i) {
    read(buffer.write(elements.offset + i * elements.bytes, elements.bytes), elements.address(i),
         elements.bytes);
  }
}

void Core::store_elements(const Buffer& buffer, const Lines& elements) {
  if (are_side_by_side(elements)) {
    store(buffer, Transfer{.address = elements.address(0),
                           .offset = elements.offset,
                           .bytes = elements.count * elements.bytes});
    return;
  }
  report_.scalar_accesses += elements.count;
  for (std::int64_t i = 0; i < elements.count; ++i) {
    write(elements.address(i), buffer.read(elements.offset + i * elements.bytes, elements.bytes),
          elements.bytes, Store::kPlain);
  }
}

const std::byte* Core::read_scalar(const std::byte* address, int bytes) {
  ++report_.scalar_accesses;
  read(scalar_.data(), address, bytes);
  return scalar_.data();
}

}  // namespace tilewright::ascend

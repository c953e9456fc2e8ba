// Runs AMX's instructions on a CPU that lacks them, by catching each as it faults. Load it with
// LD_PRELOAD. It aborts where the hardware would fault. Its bfloat16 sums round in an order of
// their own.

#include <asm/unistd.h>
#include <dlfcn.h>
#include <ucontext.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

struct Shapes {
  std::array<std::uint8_t, 16> palette;
  std::array<std::uint16_t, 16> row_bytes;
  std::array<std::uint8_t, 16> rows;
};
using Tile = std::array<std::array<std::uint32_t, 16>, 16>;

thread_local Shapes shapes;
thread_local std::array<Tile, 8> tiles;

void require(bool holds) {
  if (!holds) std::abort();
}

// All of them have a VEX prefix of three bytes, an opcode and a ModRM byte.
struct Instruction {
  enum Prefix : std::uint8_t { kNone, k66, kF3, kF2 };

  Instruction(const std::uint8_t* code, const greg_t* registers)
      : prefix(code[2] & 3),
        opcode(code[3]),
        reg(code[4] >> 3 & 7),
        rm(code[4] & 7),
        vvvv(~code[2] >> 3 & 15),
        has_memory(code[4] >> 6 != 3) {
    require(code[0] == 0xC4 && (code[1] & 31) == 2);
    if (!has_memory) return;
    constexpr std::array kNumbered = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                      REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                      REG_R12, REG_R13, REG_R14, REG_R15};
    int base = rm;
    if (rm == 4) {
      const int sib = code[length++];
      const int index = (sib >> 3 & 7) | (~code[1] >> 3 & 8);
      if (index != 4) stride = registers[kNumbered.at(index)] * (1 << (sib >> 6));
      base = sib & 7;
    }
    const int mode = code[4] >> 6;
    require(mode != 0 || base != 5);  // No base register.
    std::int32_t displacement = 0;
    if (mode == 1) displacement = code[length] - (code[length] & 128) * 2;
    if (mode == 2) std::memcpy(&displacement, code + length, 4);
    length += mode * mode;
    address = std::bit_cast<std::byte*>(registers[kNumbered.at(base | (~code[1] >> 2 & 8))]) +
              displacement;
  }

  int prefix;
  int opcode;
  int reg;
  int rm;
  int vvvv;
  bool has_memory;
  int length = 5;
  std::byte* address = nullptr;
  std::int64_t stride = 0;
};

void configure(const Instruction& instruction) {
  if (instruction.prefix == Instruction::kF2) {
    require(shapes.rows.at(instruction.reg) > 0);
    tiles.at(instruction.reg) = {};
    return;
  }
  require(instruction.prefix == Instruction::kNone);
  tiles = {};
  shapes = {};
  if (!instruction.has_memory) return;
  std::memcpy(&shapes, instruction.address + instruction.stride, sizeof shapes);
  require(shapes.palette == std::array<std::uint8_t, 16>{1});
  for (int i = 0; i < 16; ++i) {
    require(shapes.rows.at(i) <= (i < 8 ? 16 : 0) && shapes.row_bytes.at(i) <= 64 &&
            (shapes.rows.at(i) == 0) == (shapes.row_bytes.at(i) == 0));
  }
}

void move(const Instruction& instruction) {
  Tile& tile = tiles.at(instruction.reg);
  const int rows = shapes.rows.at(instruction.reg);
  const int bytes = shapes.row_bytes.at(instruction.reg);
  require(rows > 0 && bytes % 4 == 0);
  for (int row = 0; row < rows; ++row) {
    std::byte* memory = instruction.address + row * instruction.stride;
    instruction.prefix == Instruction::kF3 ? std::memcpy(memory, &tile[row], bytes)
                                           : std::memcpy(&tile[row], memory, bytes);
  }
}

std::uint32_t add_signed_by_unsigned(std::uint32_t sum, std::uint32_t a, std::uint32_t b) {
  for (int bit = 0; bit < 32; bit += 8)
    sum += static_cast<std::int8_t>(a >> bit) * (b >> bit & 255);
  return sum;
}

std::uint32_t add_bfloat16(std::uint32_t sum, std::uint32_t a, std::uint32_t b) {
  const auto flushed = [](std::uint32_t bits) {
    return std::bit_cast<float>((bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits);
  };
  return std::bit_cast<std::uint32_t>(flushed(sum) + flushed(a << 16) * flushed(b << 16) +
                                      flushed(a & 0xFFFF0000) * flushed(b & 0xFFFF0000));
}

template <auto kAdd>
void multiply(const Instruction& instruction) {
  const int c = instruction.reg;
  const int a = instruction.rm;
  const int b = instruction.vvvv;
  require(instruction.prefix == Instruction::kF3 && a != b && a != c && b != c);
  require(shapes.rows.at(c) > 0 && shapes.rows.at(c) == shapes.rows.at(a) &&
          shapes.row_bytes.at(a) == 4 * shapes.rows.at(b) &&
          shapes.row_bytes.at(b) == shapes.row_bytes.at(c));
  Tile sums = tiles.at(c);
  for (unsigned row = 0; row < shapes.rows[c]; ++row) {
    for (unsigned k = 0; k < shapes.rows[b]; ++k) {
      for (int i = 0; i < 16; ++i)
        sums[row][i] = kAdd(sums[row][i], tiles[a][row][k], tiles[b][k][i]);
    }
  }
  tiles.at(c) = sums;
}

void emulate(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const Instruction instruction(std::bit_cast<const std::uint8_t*>(registers[REG_RIP]), registers);
  switch (instruction.opcode) {
    case 0x49:
      configure(instruction);
      break;
    case 0x4B:
      move(instruction);
      break;
    case 0x5C:
      multiply<add_bfloat16>(instruction);
      break;
    case 0x5E:
      multiply<add_signed_by_unsigned>(instruction);
      break;
    default:
      std::abort();
  }
  registers[REG_RIP] += instruction.length;
}

}  // namespace

// Takes the place of libc's `syscall`, to grant the tiles where Linux doesn't.
extern "C" long grant_tiles(long number, long a, long b, long c, long d, long e,
                            long f) asm("syscall");
long grant_tiles(long number, long a, long b, long c, long d, long e, long f) {
  static const auto original =
      reinterpret_cast<decltype(&grant_tiles)>(dlsym(RTLD_NEXT, "syscall"));
  const long result = original(number, a, b, c, d, e, f);
  if (result == 0 || number != __NR_arch_prctl || a != 0x1023) return result;
  struct sigaction action{};
  action.sa_sigaction = emulate;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGILL, &action, nullptr);
}

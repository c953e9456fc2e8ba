// What the benchmark and the tests need of the CPU back end. The operators use none of this.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::cpu {

/// The instruction sets that both this build and this machine have, best first.
std::vector<std::string> instruction_sets();

/// Makes all later calls use one of them. No call may be running.
void use_instruction_set(std::string_view name);

/// The copy that sets the speed limit, on as many threads as an operator would use.
void stream_copy(void* target, const void* source, std::size_t bytes);

}  // namespace tilewright::cpu

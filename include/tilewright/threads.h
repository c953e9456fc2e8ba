// What CPU calls run on: their threads, and their instruction set.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tilewright {

/// Sets how many threads a CPU call may use, the calling one included. Results don't depend on it.
void set_num_threads(int count);

/// The value last set, or else OMP_NUM_THREADS, or else the CPUs that the affinity mask and a
/// container's quota allow.
int get_num_threads();

/// For its lifetime, idle helper threads stay awake for up to 2 ms, for the next of many short
/// calls.
class ReadyThreads {
 public:
  ReadyThreads();
  ReadyThreads(const ReadyThreads&) = delete;
  ReadyThreads& operator=(const ReadyThreads&) = delete;
  ~ReadyThreads();
};

/// The vector instructions that both this build and this machine have, best first. Strict results
/// are the same with any of them, and choosing a lesser set lets you check that on one machine.
std::vector<std::string> instruction_sets();

/// The one last set, or else the best.
std::string get_instruction_set();

/// Makes all later CPU calls use one of `instruction_sets`, or throws ArgumentError. No call may be
/// running.
void set_instruction_set(std::string_view name);

}  // namespace tilewright

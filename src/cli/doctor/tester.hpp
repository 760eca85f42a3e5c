#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "anyccl/anyccl.hpp"
#include "cli/bench/rank.hpp"
#include "cli/doctor/task.hpp"
#include "cli/json_output.hpp"

namespace anyccl::cli::doctor {

// Both are shorter than a stage's deadline, so that the library gets to name the rank that holds things up. Creating a
// communicator includes starting the driver and compiling the kernels.
inline constexpr double kSecondsToCreate = 75;
inline constexpr double kSecondsForCall = 30;

// One rank of a stage. It keeps in step with the others through a communicator on the CPU, so that a fault of the GPUs
// cannot hide itself.
class Tester {
 public:
  // `subject` begins each message, and tells these ranks from others of the same task.
  Tester(const Task& task, int rank, const std::vector<int>& gpu_of_rank, std::string subject);

  const Task& task() const { return task_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  Communicator& host() { return host_; }

  // Collective. Creates a communicator on this rank's GPU, with the task's back end.
  Communicator connect();
  // Collective. Returns whether the condition holds on all ranks, or the largest of their values.
  bool on_all(bool condition);
  double largest(double value);

  // Collective. Runs `launch` and waits for the stream, between two barriers. Ranks that share a GPU can deadlock if
  // one copies, allocates or frees while another's kernel waits for it, so only launching happens in between.
  void in_step(Communicator& comm, void* stream, const std::function<void()>& launch);
  // Collective. Runs one call on fresh data, or replays `graph` for it, and reports a wrong result.
  void check_call(bench::Rank& buffers, const bench::Case& what, const Graph* graph = nullptr);

  void doing(const std::string& activity) const;
  void problem(const std::string& text);
  bool has_problems() const { return problems_ != 0; }
  // Only rank 0's results are kept.
  void results(const Json& values) const;

 private:
  Communicator create(const char* device, const char* backend) const;

  const Task& task_;
  int rank_;
  int size_;
  std::string device_;
  std::string subject_;
  Communicator host_;
  uint64_t calls_ = 0;
  int problems_ = 0;
};

using Check = std::function<void(Tester&)>;

// These run the check as one rank, or as all ranks on a thread each. They report an exception as a problem, and return
// whether there was none.
bool run_rank(const Task& task, int rank, const std::vector<int>& gpu_of_rank, const std::string& subject,
              const Check& check);
bool run_threads(const Task& task, const std::vector<int>& gpu_of_rank, const std::string& subject, const Check& check);

// Returns the time in seconds, on a clock that all processes of the host share.
double seconds_now();

}  // namespace anyccl::cli::doctor

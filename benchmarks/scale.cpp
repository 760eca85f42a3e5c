// Measures the time, descriptors and shared memory that a communicator of N ranks costs. Run it under `anyccl run -n
// N`.
#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>

#include "anyccl/anyccl.hpp"
#include "base/files.hpp"
#include "harness.hpp"

namespace anyccl::benchmarks {
namespace {

size_t open_descriptors() { return base::find_paths("/proc/self/fd", "*").size(); }

double shared_kibibytes() {
  for (const std::string& fd : base::find_paths("/proc/self/fd", "*")) {
    std::error_code ignored;
    struct stat file = {};
    if (std::filesystem::read_symlink(fd, ignored).string().starts_with("/memfd:anyccl") &&
        stat(fd.c_str(), &file) == 0) {
      return static_cast<double>(file.st_blocks) / 2;
    }
  }
  return 0;
}

void run() {
  const size_t descriptors_before = open_descriptors();
  Communicator comm;
  const size_t descriptors = open_descriptors() - descriptors_before;
  const double idle = shared_kibibytes() / comm.size();

  const auto slowest_median = [&](int calls, const auto& action) {
    std::vector<double> times(15);
    for (double& time : times) {
      comm.barrier();
      time = microseconds_of([&] {
               for (int i = 0; i < calls; ++i) action();
             }) /
             calls;
    }
    comm.all_reduce(times, ANYCCL_MAX);
    return median(times);
  };
  const double creation = slowest_median(1, [] { const Communicator another; });
  std::vector<float> data(size_t{1} << 21, 1);
  const double small = slowest_median(20, [&] { comm.all_reduce(std::span(data).first(2), ANYCCL_MAX); });
  comm.all_reduce(data);
  if (data.back() != static_cast<float>(comm.size())) throw std::runtime_error("wrong result");
  comm.barrier();
  if (comm.rank() != 0) return;
  fmt::print(
      "{:3} ranks: create and destroy {:.2f} ms, all-reduce of 8 B {:.1f} us; for each rank {} descriptor, {:.0f} KiB "
      "shared "
      "when idle and {:.0f} KiB after an all-reduce of 8 MiB\n",
      comm.size(), creation / 1000, small, descriptors, idle, shared_kibibytes() / comm.size());
}

}  // namespace
}  // namespace anyccl::benchmarks

int main() { return anyccl::benchmarks::run_as_main("scale", anyccl::benchmarks::run); }

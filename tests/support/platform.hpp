// The set-ups on which the suites that every back end shares are run.
#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "support/ranks.hpp"

namespace anyccl::test {

enum class Buffers { ordinary, from_anyccl, mixed, symmetric };

struct Platform {
  std::string name;
  std::string device = "cpu";
  std::string backend{};  // "direct"; or "hybrid", with `deterministic`.
  std::string fake{};     // The folder of a fake library.
  std::string tuning{};
  Buffers buffers = Buffers::ordinary;
  bool threads = false;              // Ranks are threads of one process.
  bool refuses_single_copy = false;  // On odd ranks, as Yama or a container would.

  bool launched = false;  // This process is a rank of a job under mpirun, on several hosts.

  bool is_vendor() const { return backend.empty() && (device != "cpu" || !fake.empty()); }
  bool on_gpu() const { return device != "cpu"; }
  bool is_real_gpu() const { return on_gpu() && fake.empty(); }

  // Prepares this process, and gives the options for a communicator.
  Options set_up(int rank) const;
  // Runs `body` on each rank of a new communicator.
  void run(int size, const std::function<void(Communicator&)>& body) const;
};

void PrintTo(const Platform& platform, std::ostream* stream);  // NOLINT(readability-identifier-naming)

// With ANYCCL_TEST_GPU=1 the real GPU takes the place of `platforms`; with ANYCCL_TEST_LAUNCHED=1 the job around us.
std::vector<Platform> unless_overridden(std::vector<Platform> platforms);
std::vector<Platform> all_platforms();
std::vector<int> rank_counts();
// One of each kind, for tests in which the shm variants and library versions do not differ.
std::vector<Platform> main_platforms();
// Those that run anyccl's own kernels, and how many ranks to try on them.
std::vector<Platform> direct_platforms();
std::vector<int> direct_rank_counts();
Platform platform_named(const std::string& name);

template <class T>
Buffer<T> upload(Communicator& comm, const std::vector<T>& values) {
  Buffer<T> buffer = comm.alloc<T>(values.size());
  comm.copy(buffer, values);
  comm.wait();
  return buffer;
}

// After what is queued on the stream.
template <class Range>
auto download(Communicator& comm, const Range& buffer, void* stream = nullptr) {
  std::vector<std::ranges::range_value_t<Range>> values(buffer.size());
  comm.wait(stream);
  comm.copy(values, buffer, stream);
  comm.wait(stream);
  return values;
}

// Of the build tree, wherever it has been copied.
std::string build_path(const std::string& below);
std::string fake_path(const std::string& folder);
// Loads the fake driver, and names the fake library in the environment.
void use_fake(const std::string& folder);

template <class Function>
Function* symbol_in(const std::string& library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library.c_str(), RTLD_NOW), name));
}

// Makes a system call fail with EPERM in this process. False if filters are not available, as under qemu.
bool forbid_system_call(long number);

// Whether the case with this seed is in the sample that ANYCCL_TEST_SAMPLE (a percentage) asks for.
bool in_sample(uint64_t seed);

}  // namespace anyccl::test

// A platform is a back end with its settings. The suites that all back ends share run on each platform.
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
  std::string backend{};  // Empty, "direct", "hybrid" or "ordered". The last two set `deterministic`.
  std::string fake{};     // The folder of a fake library.
  std::string tuning{};
  Buffers buffers = Buffers::ordinary;
  bool threads = false;              // Ranks are threads of one process.
  bool refuses_single_copy = false;  // Odd ranks may not read their peers' memory, as under Yama.
  // Each rank has another number of threads. Even ranks use anyccl's pool, and odd ones lend it a FakePool.
  bool spreads = false;
  int hosts = 1;  // The ranks are dealt out to this many pretend hosts.
  bool refuses_peer_access = false;

  bool launched = false;  // This process is a rank of a job under mpirun, on several hosts.

  bool is_vendor() const { return backend.empty() && (device != "cpu" || !fake.empty()); }
  bool is_ordered() const { return backend == "ordered"; }
  bool on_gpu() const { return device != "cpu"; }
  bool is_real_gpu() const { return on_gpu() && fake.empty(); }

  // Prepares this process, and gives the options for a communicator. With a `size` of 0, the job's size counts, or 8
  // if this process is not in a job.
  Options set_up(int rank, int size = 0) const;
  // Runs `body` on each rank of a new communicator.
  void run(int size, const std::function<void(Communicator&)>& body) const;
};

void PrintTo(const Platform& platform, std::ostream* stream);  // NOLINT(readability-identifier-naming)

// The number of real GPUs, which scripts/test-on-gpu puts in ANYCCL_TEST_GPU_COUNT. Asking a driver would keep the
// tests from forking.
int real_gpu_count();

// With ANYCCL_TEST_GPU=1, the real GPUs take the place of `platforms`. With ANYCCL_TEST_LAUNCHED=1, the MPI job that
// this process belongs to takes their place.
std::vector<Platform> unless_overridden(std::vector<Platform> platforms);
std::vector<Platform> all_platforms();
std::vector<int> rank_counts(const Platform& platform);
// One platform of each kind, for tests in which the shm variants and library versions do not differ.
std::vector<Platform> main_platforms();
// The platforms that run anyccl's own kernels, and the numbers of ranks to try on them.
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

// Waits for the work that is queued on the stream, and then copies the buffer to the host.
template <class Range>
auto download(Communicator& comm, const Range& buffer, void* stream = nullptr) {
  std::vector<std::ranges::range_value_t<Range>> values(buffer.size());
  comm.wait(stream);
  comm.copy(values, buffer, stream);
  comm.wait(stream);
  return values;
}

// Collective. Expects that the communicator has `size` ranks, and that an all-reduce works on it.
void expect_working(Communicator& comm, int size);

// The descriptors of this process that stand for anyccl's shared memory.
std::vector<int> shared_memory_descriptors();

// A path in the build tree. It is found from this program's own, so that the tree can be copied to another machine.
std::string build_path(const std::string& below);
std::string fake_path(const std::string& folder);
// Loads the fake driver, and names the fake library in the environment.
void use_fake(const std::string& folder);

template <class Function>
Function* symbol_in(const std::string& library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library.c_str(), RTLD_NOW), name));
}

// Makes a system call fail with EPERM in this process. Returns false if filters are not available, as under qemu.
bool forbid_system_call(long number);

// The number in an environment variable.
uint64_t number_in(const char* variable, uint64_t otherwise);

// ANYCCL_TEST_SAMPLE is the percentage of cases to run (100), and ANYCCL_TEST_SEED decides which those are (0). The
// seed never changes a case itself, so a run of every case covers every sample.
bool runs_every_case();
bool in_sample(uint64_t case_number);

}  // namespace anyccl::test

// Measures how much longer a call takes through the vendor back end than straight to NCCL or RCCL. Both kinds of call
// alternate on one ncclComm_t. Run it on a GPU, alone or under a launcher. Under `anyccl exec` with
// ANYCCL_BACKEND=vendor, it also times a call that the drop-in passes on.
#include <fmt/format.h>

#include <array>

#include "anyccl/anyccl.hpp"
#include "base/shared_library.hpp"
#include "harness.hpp"
#include "runtime/backends/vendor/nccl_abi.hpp"

namespace anyccl::benchmarks {
namespace {

using runtime::vendor::NcclCalls;
using runtime::vendor::UniqueId;

constexpr size_t kCount = 256;
constexpr int kCallsPerBatch = 100;
constexpr int kRounds = 41;

void expect_success(int result) {
  if (result != 0) throw std::runtime_error(fmt::format("the library returned {}", result));
}

NcclCalls loaded_library(bool behind_drop_in) {
  auto library = base::SharedLibrary::already_loaded("libnccl.so.2");
  if (!library) library = base::SharedLibrary::already_loaded("librccl.so.1");
  if (const char* (*wrapped)() = nullptr; library && behind_drop_in && library->find("anyccl_drop_in_wraps", wrapped))
    library = base::SharedLibrary::already_loaded(wrapped());
  NcclCalls calls;
  if (!library || !library->find("ncclGetUniqueId", calls.get_unique_id) ||
      !library->find("ncclCommInitRank", calls.init_rank) || !library->find("ncclAllReduce", calls.all_reduce)) {
    throw std::runtime_error("neither NCCL nor RCCL is loaded");
  }
  return calls;
}

// The driver calls that anyccl makes for each collective, so that their share of its overhead can be timed.
class DriverCalls {
 public:
  explicit DriverCalls(void* stream) : stream_(stream) {
    constexpr unsigned kNoTiming = 2;
    const auto cuda = base::SharedLibrary::already_loaded("libcuda.so.1");
    const auto driver = cuda ? cuda : base::SharedLibrary::already_loaded("librccl.so.1");
    int (*create)(void**, unsigned) = nullptr;
    if (!driver || !driver->find(cuda ? "cuEventCreate" : "hipEventCreateWithFlags", create) ||
        !driver->find(cuda ? "cuEventRecord" : "hipEventRecord", record_) ||
        !driver->find(cuda ? "cuCtxGetCurrent" : "hipGetDevice", current_) ||
        !driver->find(cuda ? "cuStreamIsCapturing" : "hipStreamIsCapturing", is_capturing_)) {
      throw std::runtime_error("no GPU driver is loaded");
    }
    for (void*& event : events_) expect_success(create(&event, kNoTiming));
  }

  // Asks which GPU is current, and whether a graph is being captured.
  void ask() const {
    uint64_t answer = 0;
    expect_success(current_(&answer));
    expect_success(is_capturing_(stream_, &answer));
  }
  // The monitor needs an event after each call, to see which calls have finished.
  void record_event() { expect_success(record_(events_[next_++ % events_.size()], stream_)); }

 private:
  void* stream_;
  int (*record_)(void*, void*) = nullptr;
  int (*current_)(void*) = nullptr;
  int (*is_capturing_)(void*, void*) = nullptr;
  std::array<void*, kCallsPerBatch> events_{};
  size_t next_ = 0;
};

enum Way : size_t { kDirectly, kWithEvent, kWithDriverCalls, kThroughAnyccl, kThroughDropIn, kWays };

void run() {
  Options on_gpu;
  on_gpu.device = "gpu";
  on_gpu.backend = "vendor";
  // This communicator is not timed. Creating it loads the library and makes this rank's GPU current.
  Communicator first(on_gpu);
  const Buffer<float> in = first.alloc<float>(kCount);
  const Buffer<float> out = first.alloc<float>(kCount);
  Options on_host;
  on_host.backend = "shm";
  Communicator host(on_host);
  const NcclCalls nccl = loaded_library(true);
  const NcclCalls drop_in = loaded_library(false);
  UniqueId id = {};
  if (host.rank() == 0) expect_success(nccl.get_unique_id(&id));
  host.broadcast(id.bytes, 0);
  expect_success(drop_in.init_rank(&on_gpu.nccl_comm, host.size(), id, host.rank()));
  Communicator comm(on_gpu);
  const Stream stream = comm.stream();

  std::vector<float> values(kCount);
  for (size_t i = 0; i < kCount; ++i) values[i] = static_cast<float>(i * 2654435761U % 1000);
  comm.copy(in, values, stream);

  // Only the queueing is timed; the batch is short enough never to fill the GPU's queue.
  DriverCalls driver(stream);
  const auto call = [&](size_t way) {
    if (way == kThroughAnyccl) {
      return check(anyccl_all_reduce(comm.get(), in.data(), out.data(), kCount, ANYCCL_F32, ANYCCL_SUM, stream));
    }
    if (way == kWithDriverCalls) driver.ask();
    const NcclCalls& callee = way == kThroughDropIn ? drop_in : nccl;
    expect_success(callee.all_reduce(in.data(), out.data(), kCount, ANYCCL_F32, ANYCCL_SUM, on_gpu.nccl_comm, stream));
    if (way == kWithEvent || way == kWithDriverCalls) driver.record_event();
  };
  std::vector<double> direct_times;
  std::array<std::vector<double>, kWays> extra;
  for (size_t round = 0; round < kRounds; ++round) {
    std::array<double, kWays> times{};
    for (size_t turn = 0; turn < kWays; ++turn) {
      const size_t way = (round + turn) % kWays;
      comm.wait(stream);
      host.barrier();
      times[way] = microseconds_of([&] {
        for (int i = 0; i < kCallsPerBatch; ++i) call(way);
      });
    }
    direct_times.push_back(times[kDirectly] / kCallsPerBatch);
    for (size_t way = 0; way < kWays; ++way) extra[way].push_back((times[way] - times[kDirectly]) / kCallsPerBatch);
  }

  std::vector<float> sums(kCount);
  comm.wait(stream);
  comm.copy(sums, out, stream);
  comm.wait(stream);
  for (size_t i = 0; i < kCount; ++i) {
    if (sums[i] != values[i] * static_cast<float>(comm.size())) throw std::runtime_error("wrong result");
  }
  if (comm.rank() != 0) return;
  fmt::print(
      "{} ranks, {}: {:.2f} us directly; {:+.2f} us through anyccl, {:+.2f} for its driver calls alone, {:+.2f} for "
      "the event alone\n",
      comm.size(), comm.description(), median(direct_times), median(extra[kThroughAnyccl]),
      median(extra[kWithDriverCalls]), median(extra[kWithEvent]));
  if (drop_in.all_reduce != nccl.all_reduce)
    fmt::print("{:+.2f} us through the drop-in\n", median(extra[kThroughDropIn]));
}

}  // namespace
}  // namespace anyccl::benchmarks

int main() { return anyccl::benchmarks::run_as_main("vendor_overhead", anyccl::benchmarks::run); }

// What a call through the vendor back end costs beyond the library's own: both are made in turn on one ncclComm_t.
// Run it on a GPU, alone or under a launcher.
#include <fmt/format.h>

#include <array>
#include <functional>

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

NcclCalls loaded_library() {
  auto library = base::SharedLibrary::already_loaded("libnccl.so.2");
  if (!library) library = base::SharedLibrary::already_loaded("librccl.so.1");
  NcclCalls calls;
  if (!library || !library->find("ncclGetUniqueId", calls.get_unique_id) ||
      !library->find("ncclCommInitRank", calls.init_rank) || !library->find("ncclAllReduce", calls.all_reduce)) {
    throw std::runtime_error("neither NCCL nor RCCL is loaded");
  }
  return calls;
}

// The watchdog needs an event of its own after each call, to see which has finished.
std::function<void()> event_recorder(void* stream) {
  constexpr unsigned kNoTiming = 2;
  const auto cuda = base::SharedLibrary::already_loaded("libcuda.so.1");
  const auto driver = cuda ? cuda : base::SharedLibrary::already_loaded("librccl.so.1");
  int (*create)(void**, unsigned) = nullptr;
  int (*record)(void*, void*) = nullptr;
  if (!driver || !driver->find(cuda ? "cuEventCreate" : "hipEventCreateWithFlags", create) ||
      !driver->find(cuda ? "cuEventRecord" : "hipEventRecord", record)) {
    throw std::runtime_error("no GPU driver is loaded");
  }
  std::array<void*, kCallsPerBatch> events{};
  for (void*& event : events) expect_success(create(&event, kNoTiming));
  return [=, next = size_t{0}]() mutable { expect_success(record(events[next++ % events.size()], stream)); };
}

void run() {
  Options on_gpu;
  on_gpu.device = "gpu";
  // This one only loads the library and makes this rank's GPU current.
  Communicator first(on_gpu);
  const Buffer<float> in = first.alloc<float>(kCount);
  const Buffer<float> out = first.alloc<float>(kCount);
  Communicator host;
  const NcclCalls nccl = loaded_library();
  UniqueId id = {};
  if (host.rank() == 0) expect_success(nccl.get_unique_id(&id));
  host.broadcast(id.bytes, 0);
  expect_success(nccl.init_rank(&on_gpu.nccl_comm, host.size(), id, host.rank()));
  Communicator comm(on_gpu);
  const Stream stream = comm.stream();

  std::vector<float> values(kCount);
  for (size_t i = 0; i < kCount; ++i) values[i] = static_cast<float>(i * 2654435761U % 1000);
  comm.copy(in, values, stream);

  // Only the queueing is timed; the batch is short enough never to fill the GPU's queue.
  const std::function<void()> record_event = event_recorder(stream);
  std::array<std::vector<double>, 3> times;  // Through anyccl; directly; and directly with an event after each call.
  std::vector<double> event_costs;
  std::vector<double> differences;
  for (size_t round = 0; round < kRounds; ++round) {
    for (const size_t who : {round % 3, (round + 1) % 3, (round + 2) % 3}) {
      comm.wait(stream);
      host.barrier();
      times[who].push_back(
          microseconds_of([&] {
            for (int i = 0; i < kCallsPerBatch; ++i) {
              if (who == 0) {
                check(anyccl_all_reduce(comm.get(), in.data(), out.data(), kCount, ANYCCL_F32, ANYCCL_SUM, stream));
              } else {
                expect_success(
                    nccl.all_reduce(in.data(), out.data(), kCount, ANYCCL_F32, ANYCCL_SUM, on_gpu.nccl_comm, stream));
                if (who == 2) record_event();
              }
            }
          }) /
          kCallsPerBatch);
    }
    differences.push_back(times[0].back() - times[1].back());
    event_costs.push_back(times[2].back() - times[1].back());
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
      "{} ranks, {}: {:.2f} us through anyccl, {:.2f} us directly, {:+.2f} us a call; an event alone {:+.2f} us\n",
      comm.size(), comm.description(), median(times[0]), median(times[1]), median(differences), median(event_costs));
}

}  // namespace
}  // namespace anyccl::benchmarks

int main() { return anyccl::benchmarks::run_as_main("vendor_overhead", anyccl::benchmarks::run); }

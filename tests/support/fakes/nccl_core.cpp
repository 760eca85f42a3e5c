#include "support/fakes/nccl_core.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <utility>

#include "support/fakes/links.hpp"
#include "support/fakes/nccl_comm.hpp"
#include "support/numbers.hpp"

FAKE_EXPORT int ncclCommGetAsyncError(void* comm, int* state);  // NOLINT(readability-identifier-naming)

namespace anyccl::fake {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, int> calls;
  std::vector<std::unique_ptr<Comm>> ended;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

thread_local std::string last_error_text;
thread_local int group_depth = 0;
thread_local int group_error = 0;
thread_local std::vector<Request> grouped;
thread_local std::vector<CreationJob> grouped_creations;

void expect_alive(void* handle) {
  if (!comm_of(handle).ended) return;
  std::fputs("fake NCCL: use of a communicator after its end\n", stderr);
  std::abort();
}

int finish_call(void* handle) {
  if (comm_of(handle).blocks) return 0;
  comm_of(handle).polls_in_progress = 3;
  return kInProgress;
}

// Exchanges a byte with each peer on the calling thread. Like the real libraries' exchanges through shared memory, it
// goes on waiting after an abort.
void meet_all_ranks(void* handle) {
  const std::shared_ptr<Fabric> fabric = comm_of(handle).fabric;
  std::byte token{};
  std::vector<Move> moves;
  for (int peer = 0; peer < fabric->size(); ++peer) {
    for (const bool sends : {true, false}) moves.push_back({Lane::bootstrap, sends, peer, &token, 1});
  }
  if (fabric->run(moves)) return;
  while (true) pause();
}

bool is_registered(void* handle, const void* pointer) {
  const std::lock_guard lock(registry().mutex);
  return std::ranges::any_of(comm_of(handle).registered, [&](const auto& entry) {
    return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(entry.first) < entry.second;
  });
}

// The fake crashes on an address on which a real kernel would fault.
std::byte* reach(const void* pointer, size_t bytes) {
  if (kVariant.gpu == nullptr || bytes == 0) return static_cast<std::byte*>(const_cast<void*>(pointer));
  std::byte* backing = kVariant.gpu()->translate(pointer, bytes);
  if (backing == nullptr) {
    std::fputs("fake NCCL: illegal memory access\n", stderr);
    std::abort();
  }
  return backing;
}

// This imitates a ring, and so differs from anyccl's own kernels: it starts with the last rank, rounds at each step,
// and scales the inputs of an average before it adds them.
uint64_t reduce_element(anyccl_dtype dtype, anyccl_op op, std::vector<uint64_t>& inputs) {
  if (!test::is_float(dtype)) return test::reference_fold(dtype, op, inputs);
  if (op == ANYCCL_AVG) {
    const uint64_t scale = test::encode_float(dtype, 1.0 / static_cast<double>(inputs.size()));
    for (uint64_t& input : inputs) input = test::reference_fold(dtype, ANYCCL_PROD, std::array{input, scale});
    op = ANYCCL_SUM;
  }
  uint64_t result = inputs.back();
  for (size_t i = inputs.size() - 1; i-- > 0;) result = test::reference_fold(dtype, op, std::array{result, inputs[i]});
  return result;
}

class Kernel {
 public:
  Kernel(const Request& request, const Fabric& fabric, std::vector<Move>& moves)
      : request_(request),
        dtype_(static_cast<anyccl_dtype>(request.dtype)),
        rank_(fabric.rank()),
        size_(fabric.size()) {
    const size_t bytes = request.count * test::width_of(dtype_);
    const anyccl_collective kind = request.kind;
    if (kind == ANYCCL_SEND || kind == ANYCCL_RECV) {
      const bool sends = kind == ANYCCL_SEND;
      moves.push_back({Lane::transfers, sends, request.root, reach(sends ? request.in : request.out, bytes), bytes});
      return;
    }
    const bool reduces = kind == ANYCCL_ALL_REDUCE || kind == ANYCCL_REDUCE || kind == ANYCCL_REDUCE_SCATTER;
    const bool wide_in = kind == ANYCCL_REDUCE_SCATTER || kind == ANYCCL_SCATTER || kind == ANYCCL_ALL_TO_ALL;
    const bool wide_out = kind == ANYCCL_ALL_GATHER || kind == ANYCCL_GATHER || kind == ANYCCL_ALL_TO_ALL;
    const auto gives = [&](int rank) {
      return (kind != ANYCCL_BROADCAST && kind != ANYCCL_SCATTER) || rank == request.root;
    };
    const auto takes = [&](int rank) {
      return (kind != ANYCCL_REDUCE && kind != ANYCCL_GATHER) || rank == request.root;
    };
    for (int peer = 0; peer < size_; ++peer) {
      const size_t offset = static_cast<size_t>(peer) * bytes;
      if (gives(rank_) && takes(peer)) {
        moves.push_back({Lane::collectives, true, peer,
                         reach(static_cast<const char*>(request.in) + (wide_in ? offset : 0), bytes), bytes});
      }
      if (gives(peer) && takes(rank_)) {
        std::byte* target = reduces ? contributions_.emplace_back(bytes).data()
                                    : reach(static_cast<char*>(request.out) + (wide_out ? offset : 0), bytes);
        moves.push_back({Lane::collectives, false, peer, target, bytes});
      }
    }
    if (!contributions_.empty()) result_ = reach(request.out, bytes);
  }

  void reduce() const {
    if (contributions_.empty()) return;
    std::vector<uint64_t> inputs(contributions_.size());
    for (size_t i = 0; i < request_.count; ++i) {
      for (size_t peer = 0; peer < inputs.size(); ++peer)
        inputs[peer] = test::load_bits(contributions_[peer].data(), i, dtype_);
      for (uint64_t& input : inputs) {
        if (request_.scalar) input = test::reference_fold(dtype_, ANYCCL_PROD, std::array{input, *request_.scalar});
      }
      test::store_bits(result_, i, dtype_, reduce_element(dtype_, static_cast<anyccl_op>(request_.op), inputs));
    }
    if (std::getenv("FAKE_NCCL_CORRUPT") != nullptr && rank_ == size_ - 1) {
      test::store_bits(result_, request_.count / 2, dtype_, test::load_bits(result_, request_.count / 2, dtype_) ^ 1);
    }
  }

 private:
  Request request_;
  anyccl_dtype dtype_;
  int rank_;
  int size_;
  std::vector<std::vector<std::byte>> contributions_;
  std::byte* result_ = nullptr;
};

// One communicator's requests become one kernel, on the stream of the first.
void launch(const std::vector<Request>& requests) {
  const std::shared_ptr<Fabric> fabric = comm_of(requests[0].comm).fabric;
  auto moves = std::make_shared<std::vector<Move>>();
  auto kernels = std::make_shared<std::vector<Kernel>>();
  for (const Request& request : requests) kernels->emplace_back(request, *fabric, *moves);
  Task task = [=] {
    if (fabric->run(*moves)) std::ranges::for_each(*kernels, &Kernel::reduce);
  };
  if (kVariant.gpu == nullptr) return task();
  kVariant.gpu()->enqueue_on(comm_of(requests[0].comm).device, requests[0].stream, std::move(task));
}

// This also looks up an operator, which may be gone by the end of the group.
int check(Request& request) {
  // The real libraries ask through their own exported function too.
  int state = comm_of(request.comm).polls_in_progress > 0 ? kInProgress : 0;
  if (state == 0) ncclCommGetAsyncError(request.comm, &state);
  if (state == kInProgress) return refuse(kBadUsage, "the previous call is still in progress");
  if (const std::lock_guard lock(registry().mutex); comm_of(request.comm).scalars.contains(request.op))
    request.scalar = comm_of(request.comm).scalars[std::exchange(request.op, ANYCCL_SUM)];
  const int types = kVariant.version >= (kVariant.amd ? 22005 : 22400) ? 12 : 10;
  if (request.dtype < 0 || request.dtype >= types) return refuse(kBadArgument, "invalid type");
  if (request.op < 0 || request.op > 4) return refuse(kBadArgument, "invalid reduction operation");
  if (request.root < 0 || request.root >= size_of(request.comm)) return refuse(kBadArgument, "invalid root");
  if (request.dtype >= 10 && request.op == ANYCCL_AVG && size_of(request.comm) == 1) return refuse(kBadArgument, "");
  if (request.dtype >= 10 && kVariant.gpu != nullptr && !kVariant.amd && kVariant.gpu()->capability() < 90) {
    return refuse(kBadArgument, "FP8 reduction support begins with sm90 capable devices");
  }
  return 0;
}

}  // namespace

int enter(const char* function) {
  {
    const std::lock_guard lock(registry().mutex);
    ++registry().calls[function];
  }
  while (is_set_to("FAKE_NCCL_HANG", function)) pause();
  const char* failing = std::getenv("FAKE_NCCL_FAIL");
  const std::string prefix = std::string(function) + ":";
  if (failing == nullptr || !std::string_view(failing).starts_with(prefix)) return 0;
  return refuse(failing[prefix.size()] - '0', "the fake was told to fail");
}

int times_called(const char* function) {
  const std::lock_guard lock(registry().mutex);
  return registry().calls[function];
}

const char* last_error() { return last_error_text.c_str(); }

int refuse(int result, const std::string& why) {
  last_error_text = why;
  return result;
}

int stop(void* comm) {
  if (!comm_of(comm).is_creating) comm_of(comm).fabric->stop();
  return 0;
}

int destroy(const char* function, void* comm) {
  // As in the real libraries, an abort may interrupt a call of another thread, but no call may begin afterwards.
  expect_alive(comm);
  comm_of(comm).ended = true;
  {
    const std::lock_guard lock(registry().mutex);
    registry().ended.emplace_back(&comm_of(comm));
  }
  return enter(function);
}

int async_error(void* comm, int* state) {
  expect_alive(comm);
  std::atomic<int>& polls = comm_of(comm).polls_in_progress;
  int left = polls;
  while (left > 0 && !polls.compare_exchange_weak(left, left - 1)) continue;
  *state = left > 0 || comm_of(comm).is_creating ? kInProgress : enter("ncclCommGetAsyncError");
  return 0;
}

int rank_of(void* comm) { return comm_of(comm).fabric->rank(); }
int size_of(void* comm) { return comm_of(comm).fabric->size(); }
int device_of(void* comm) { return comm_of(comm).device; }

int register_buffer(void* comm, void* buffer, size_t bytes) {
  if (const int result = enter("ncclCommRegister")) return result;
  // RCCL passes the buffer on to MSCCL++, which exchanges handles with all peers.
  const char* mscclpp = std::getenv("RCCL_MSCCLPP_ENABLE");
  if (kVariant.amd && (mscclpp != nullptr ? *mscclpp != '0' : kVariant.version < 22203)) meet_all_ranks(comm);
  const std::lock_guard lock(registry().mutex);
  comm_of(comm).registered[buffer] = bytes;
  return 0;
}

int deregister_buffer(void* comm, void* buffer) {
  const int result = enter("ncclCommDeregister");
  const std::lock_guard lock(registry().mutex);
  comm_of(comm).registered.erase(buffer);
  return result;
}

int create_multicast_group(void* comm) {
  const std::shared_ptr<Fabric> fabric = comm_of(comm).fabric;
  std::byte handle{};
  if (fabric->rank() != 0) return fabric->run({{Lane::bootstrap, false, 0, &handle, 1}}) ? 0 : 3;
  if (const int result = enter("ncclGetLsaMultimemDevicePointer")) return result;
  for (int peer = 1; peer < fabric->size(); ++peer) fabric->run({{Lane::bootstrap, true, peer, &handle, 1}});
  return 0;
}

int start_group() {
  ++group_depth;
  return 0;
}

int end_group(bool launches) {
  if (group_depth == 0) return refuse(kBadUsage, "not in a group");
  if (--group_depth > 0) return 0;
  std::vector<Request> rest = std::exchange(grouped, {});
  const std::vector<CreationJob> creations = std::exchange(grouped_creations, {});
  if (group_error != 0) return std::exchange(group_error, 0);
  int result = run_creations(creations);
  while (launches && !rest.empty()) {
    void* const comm = rest[0].comm;
    std::vector<Request> own;
    std::ranges::copy_if(rest, std::back_inserter(own), [&](const Request& request) { return request.comm == comm; });
    std::erase_if(rest, [&](const Request& request) { return request.comm == comm; });
    launch(own);
    result = finish_call(comm);
  }
  return result;
}

int create_in_group(CreationJob job) {
  start_group();
  grouped_creations.push_back(std::move(job));
  return end_group();
}

int create_premul_sum(int* op, const void* scalar, int dtype, void* comm) {
  const std::lock_guard lock(registry().mutex);
  // As in the real library, the value differs between ranks.
  *op = 1000 * (rank_of(comm) + 1) + registry().calls["ncclRedOpCreatePreMulSum"]++;
  comm_of(comm).scalars[*op] =
      test::load_bits(static_cast<const std::byte*>(scalar), 0, static_cast<anyccl_dtype>(dtype));
  return 0;
}

int destroy_operator(int op, void* comm) {
  const std::lock_guard lock(registry().mutex);
  return comm_of(comm).scalars.erase(op) == 1 ? 0 : refuse(kBadArgument, "unknown operator");
}

int request(Request request) {
  expect_alive(request.comm);
  start_group();
  int result = enter(request.function);
  if (result == 0) result = check(request);
  // With an NVSwitch, only the ranks whose buffers are registered come to set up their multicast mapping.
  if (result == 0 && !kVariant.amd && is_set_to("FAKE_NCCL_NVLS", "1") && is_registered(request.comm, request.out))
    meet_all_ranks(request.comm);
  if (result != 0) group_error = result;
  if (result == 0 && request.count != 0) grouped.push_back(request);
  const int ended = end_group();
  return result != 0 ? result : ended;
}

}  // namespace anyccl::fake

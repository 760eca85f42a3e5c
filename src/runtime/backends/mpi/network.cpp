#include "runtime/backends/mpi/network.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/backends/mpi/library.hpp"
#include "runtime/core/polling.hpp"

namespace anyccl::runtime::mpi {

template <class Function, class... Arguments>
void Network::call(const char* action, Function function, Arguments... arguments) const {
  const std::lock_guard lock(module_mutex());
  if (const int result = function(arguments...); result != 0) {
    skip_finalize();
    fail(ANYCCL_SYSTEM_ERROR, "MPI could not ", action, ": ", module_.error_text(result));
  }
}

struct Network::Duplicate {
  explicit Duplicate(const Module& owner) : module(owner) {}
  Duplicate(const Duplicate&) = delete;
  Duplicate& operator=(const Duplicate&) = delete;
  ~Duplicate() {
    const std::lock_guard lock(module_mutex());
    if (!module.is_finished()) module.close(&comm);
  }

  const Module& module;
  Handle comm;
  int largest_tag = 0;
  std::atomic<int> unused_context = 1;
};

// A collective of MPI's cannot be cancelled. So here and below, the memory that it writes to is leaked if it never
// ends.
Network::Network(const void* original, const WaitPolicy& wait_policy) : module_(started_module(wait_policy)) {
  auto* duplicate = new Duplicate(module_);
  Handle request;
  call("duplicate a communicator", module_.duplicate, original, &duplicate->comm, &request);
  await(request, wait_policy);
  duplicate_.reset(duplicate);
  int size = 0;
  call("open a communicator", module_.open, &duplicate_->comm, &rank_, &size, &duplicate_->largest_tag);
  mpi_ranks_.resize(static_cast<size_t>(size));
  std::iota(mpi_ranks_.begin(), mpi_ranks_.end(), 0);
}

Network::Network(const Network& parent, const std::vector<int>& parent_ranks, int context)
    : module_(parent.module_),
      duplicate_(parent.duplicate_),
      context_(context),
      rank_(static_cast<int>(std::ranges::find(parent_ranks, parent.rank_) - parent_ranks.begin())) {
  if (context >= duplicate_->largest_tag / static_cast<int>(Tag::count)) {
    fail(ANYCCL_UNSUPPORTED, "split: MPI has no tags left after ", context, " splits; create a new communicator");
  }
  duplicate_->unused_context.store(context + 1);
  for (const int rank : parent_ranks) mpi_ranks_.push_back(parent.mpi_ranks_[static_cast<size_t>(rank)]);
}

int Network::unused_context() const { return duplicate_->unused_context.load(); }

std::vector<PeerInfo> Network::all_gather(const PeerInfo& mine, const WaitPolicy& wait_policy) const {
  auto* infos = new std::vector<PeerInfo>(mpi_ranks_.size() + 1, mine);
  Handle request;
  call("gather", module_.all_gather, &duplicate_->comm, &infos->back(), infos->data(), static_cast<int>(sizeof mine),
       &request);
  await(request, wait_policy);
  infos->pop_back();
  return std::move(*std::unique_ptr<std::vector<PeerInfo>>(infos));
}

void Network::await(Handle& request, const WaitPolicy& wait_policy) const {
  try {
    poll_until(
        wait_policy, "creating the communicator", [&] { return is_done(request); },
        [] { return MissingRanks{"a rank has not arrived, and MPI does not say which"}; });
  } catch (...) {
    skip_finalize();
    throw;
  }
}

std::string Network::name() const {
  const std::lock_guard lock(module_mutex());
  return base::printable(module_.name());
}

Handle Network::send(const void* data, size_t bytes, int peer, Tag tag) const {
  Handle request;
  call("send", module_.send, &duplicate_->comm, data, static_cast<int>(bytes), mpi_ranks_[static_cast<size_t>(peer)],
       tag_of(tag), &request);
  return request;
}

Handle Network::receive(void* data, size_t capacity, int peer, Tag tag) const {
  Handle request;
  call("receive", module_.receive, &duplicate_->comm, data, static_cast<int>(capacity),
       peer == kAnyPeer ? peer : mpi_ranks_[static_cast<size_t>(peer)], tag_of(tag), &request);
  return request;
}

bool Network::is_done(Handle& request) const {
  bool done = false;
  call("finish a transfer", module_.test, &request, &done);
  return done;
}

void Network::withdraw(Handle& request) const noexcept {
  const std::lock_guard lock(module_mutex());
  if (!module_.is_finished()) module_.withdraw(&request);
}

}  // namespace anyccl::runtime::mpi

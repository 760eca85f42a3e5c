#include "runtime/backends/mpi/inbox.hpp"

#include "runtime/backends/mpi/library.hpp"

namespace anyccl::runtime::mpi {

void Inbox::open_context(int context) {
  if (!request_) post_receive();
  contexts_.insert(context);
}

void Inbox::close_context(int context) {
  contexts_.erase(context);
  if (contexts_.empty() && request_) stop_receiving();
  drop_stale_notices();
}

CreationId Inbox::begin_creation(uint64_t key) { return *creations_.insert({key, ++creations_begun_[key]}).first; }

void Inbox::end_creation(CreationId creation) {
  creations_.erase(creation);
  drop_stale_notices();
}

void Inbox::poll() {
  while (take_notice()) post_receive();
}

std::optional<int> Inbox::context_of(CreationId creation, int sender) const {
  for (const Notice& notice : notices_) {
    if (notice.kind == Notice::Kind::arrival && notice.creation == creation && notice.sender == sender)
      return notice.context;
  }
  return std::nullopt;
}

const FaultRecord* Inbox::fault_of(CreationId creation, int context) const {
  for (const Notice& notice : notices_) {
    if (notice.kind != Notice::Kind::fault) continue;
    if (notice.context == context || (creation.number != 0 && notice.creation == creation)) return &notice.fault;
  }
  return nullptr;
}

void Inbox::post_receive() {
  Handle request;
  check(module_, "receive", module_.receive(&comm_, &incoming_, sizeof incoming_, kAnyPeer, kTag, &request));
  request_ = request;
}

bool Inbox::take_notice() {
  bool done = false;
  if (request_) check(module_, "finish a transfer", module_.test(&*request_, &done));
  if (!done) return false;
  request_.reset();
  notices_.push_back(incoming_);
  return true;
}

// The program may finalise MPI next, when no receive should be pending. Withdrawing ours could lose a notice about the
// next creation, so a message from this rank itself ends it instead.
void Inbox::stop_receiving() {
  static constexpr Notice::Kind kNone = Notice::Kind::none;
  Handle send;
  check(module_, "send", module_.send(&comm_, &kNone, sizeof kNone, rank_, kTag, &send));
  while (request_) {
    if (take_notice() && incoming_.kind != kNone) post_receive();
  }
  for (bool done = false; !done;) check(module_, "finish a transfer", module_.test(&send, &done));
}

void Inbox::drop_stale_notices() {
  std::erase_if(notices_, [&](const Notice& notice) {
    if (notice.kind == Notice::Kind::none) return true;
    if (notice.kind == Notice::Kind::fault && contexts_.contains(notice.context)) return false;
    const auto begun = creations_begun_.find(notice.creation.key);
    const bool is_to_come = notice.creation.number > (begun != creations_begun_.end() ? begun->second : 0);
    return !is_to_come && !creations_.contains(notice.creation);
  });
}

}  // namespace anyccl::runtime::mpi

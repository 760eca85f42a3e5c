#include "runtime/backends/mpi/duplicate.hpp"

#include <cstddef>
#include <thread>

#include "base/stopwatch.hpp"
#include "runtime/backends/mpi/library.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime::mpi {
namespace {

constexpr size_t kContextsKeptAfterFault = 8;
constexpr size_t kContextsKept = 2;
constexpr auto kLongestFlush = std::chrono::milliseconds(200);

}  // namespace

Duplicate::Duplicate(const Module& module, const void* original) : module_(module) {
  check(module_, "duplicate a communicator", module_.duplicate(original, &comm_, &duplication_));
}

Duplicate::~Duplicate() {
  try {
    const ModuleLock lock;
    module_.close(&comm_);
  } catch (const std::exception& error) {
    log_line(error.what());
  }
}

bool Duplicate::is_ready() {
  const ModuleLock lock;
  if (inbox_) return true;
  bool done = false;
  check(module_, "duplicate a communicator", module_.test(&duplication_, &done));
  if (!done) return false;
  check(module_, "open a communicator", module_.open(&comm_, &rank_, &size_, &largest_tag_));
  inbox_.emplace(module_, comm_, rank_);
  return true;
}

std::string Duplicate::mpi_name() const {
  const ModuleLock lock;
  return base::printable(module_.name());
}

int Duplicate::open_context() {
  const ModuleLock lock;
  if (last_context_ + 1 >= largest_tag_ / static_cast<int>(Tag::count))
    fail(ANYCCL_UNSUPPORTED, "MPI has no tags left after ", last_context_, " communicators in this process");
  drop_finished(unfinished_);
  inbox_->open_context(++last_context_);
  return last_context_;
}

void Duplicate::close_context(int context, bool faulted) noexcept try {
  ModuleLock::run_when_released([this, context, faulted] {
    const ModuleLock lock;
    if (has_ended(module_)) return;
    inbox_->poll();
    closed_contexts_.push_back(context);
    for (const int each : closed_contexts_) discard_messages(each);
    if (closed_contexts_.size() > kContextsKeptAfterFault) closed_contexts_.pop_front();
    // A healthy communicator pushes more old contexts out, so that one fault does not slow all that follow.
    const bool healthy = !faulted && inbox_->fault_of({}, context) == nullptr;
    for (int count = 0; count < 2 && healthy && closed_contexts_.size() > kContextsKept; ++count)
      closed_contexts_.pop_front();
    inbox_->close_context(context);
    drop_finished(unsent_notices_);
    drop_finished(unfinished_);
  });
} catch (const std::exception& error) {
  log_line(error.what());
}

// Receiving a message frees it here, and lets its sender free its memory. A large message from a caller's buffer stays,
// because MPI would read that buffer, which the caller may have freed.
void Duplicate::discard_messages(int context) {
  if (module_.version < 2) return;
  for (const Tag tag : {Tag::own_memory, Tag::collective, Tag::transfer}) {
    for (;;) {
      int peer = kAnyPeer;
      int bytes = 0;
      check(module_, "look for a message", module_.probe(&comm_, tag_of(context, tag), &peer, &bytes));
      if (peer == kAnyPeer || (tag != Tag::own_memory && static_cast<size_t>(bytes) > kEagerBytes)) break;
      const auto memory = std::make_shared<std::vector<std::byte>>(static_cast<size_t>(bytes));
      Handle request;
      check(module_, "receive", module_.receive(&comm_, memory->data(), bytes, peer, tag_of(context, tag), &request));
      unfinished_.push_back({request, memory});
    }
  }
}

// A transfer that has failed has ended too, and nobody is left to hear of the error.
void Duplicate::drop_finished(std::vector<Unfinished>& transfers) {
  std::erase_if(transfers, [&](Unfinished& transfer) {
    bool done = false;
    return module_.test(&transfer.request, &done) != 0 || done;
  });
}

Handle Duplicate::send(const void* data, size_t bytes, int peer, int peer_context, Tag tag) {
  const ModuleLock lock;
  Handle request;
  check(module_, "send",
        module_.send(&comm_, data, static_cast<int>(bytes), peer, tag_of(peer_context, tag), &request));
  return request;
}

Handle Duplicate::receive(void* data, size_t capacity, int peer, int context, Tag tag) {
  const ModuleLock lock;
  Handle request;
  check(module_, "receive",
        module_.receive(&comm_, data, static_cast<int>(capacity), peer, tag_of(context, tag), &request));
  return request;
}

Handle Duplicate::all_gather(const void* mine, void* all, size_t bytes) {
  const ModuleLock lock;
  Handle request;
  check(module_, "gather", module_.all_gather(&comm_, mine, all, static_cast<int>(bytes), &request));
  return request;
}

bool Duplicate::is_done(Handle& request) {
  const ModuleLock lock;
  bool done = false;
  check(module_, "finish a transfer", module_.test(&request, &done));
  return done;
}

bool Duplicate::cancel_receive(Handle& request) {
  const ModuleLock lock;
  if (module_.version >= 2) {
    check(module_, "cancel a receive", module_.cancel(&request));
    return true;
  }
  module_.withdraw(&request);
  return false;
}

void Duplicate::forget_send(Handle& request) {
  const ModuleLock lock;
  module_.withdraw(&request);
}

void Duplicate::keep_until_done(Handle request, std::shared_ptr<const void> memory) {
  const ModuleLock lock;
  unfinished_.push_back({request, std::move(memory)});
}

void Duplicate::keep_for_ever(std::shared_ptr<const void> memory) {
  const ModuleLock lock;
  kept_for_ever_.push_back(std::move(memory));
}

CreationId Duplicate::begin_creation(uint64_t key) {
  const ModuleLock lock;
  return inbox_->begin_creation(key);
}

void Duplicate::end_creation(CreationId creation) noexcept try {
  const ModuleLock lock;
  inbox_->end_creation(creation);
  drop_finished(unsent_notices_);
} catch (const std::exception& error) {
  log_line(error.what());
}

void Duplicate::send_notice(const Notice& notice, int peer) {
  const ModuleLock lock;
  if (module_.is_finished()) return;
  const auto copy = std::make_shared<Notice>(notice);
  copy->sender = rank_;
  const size_t bytes = notice.kind == Notice::Kind::fault ? sizeof(Notice) : offsetof(Notice, fault);
  Handle request;
  check(module_, "send", module_.send(&comm_, copy.get(), static_cast<int>(bytes), peer, Inbox::kTag, &request));
  unsent_notices_.push_back({request, copy});
}

void Duplicate::flush_notices() {
  for (base::Stopwatch stopwatch;; std::this_thread::yield()) {
    const ModuleLock lock;
    if (module_.is_finished()) return;
    drop_finished(unsent_notices_);
    if (unsent_notices_.empty()) return;
    if (stopwatch.read() < kLongestFlush) continue;
    // A rank that cannot be reached must not delay every later fault as well.
    unfinished_.insert(unfinished_.end(), unsent_notices_.begin(), unsent_notices_.end());
    unsent_notices_.clear();
    return;
  }
}

std::optional<int> Duplicate::context_of(CreationId creation, int sender) {
  const ModuleLock lock;
  return inbox_->context_of(creation, sender);
}

std::optional<Failure> Duplicate::poll_fault(CreationId creation, int context) {
  const ModuleLock lock;
  // A program may ask for a communicator's status after it has finalised MPI.
  if (!module_.is_finished()) inbox_->poll();
  const FaultRecord* const record = inbox_->fault_of(creation, context);
  return record != nullptr ? std::optional(read_fault(*record)) : std::nullopt;
}

}  // namespace anyccl::runtime::mpi

#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/backends/mpi/inbox.hpp"
#include "runtime/backends/multi_host/transport.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime::mpi {

using multi_host::Tag;

// MPI copies a message of this size when it is sent. It may read a larger one only when the receiver asks for it.
inline constexpr size_t kEagerBytes = 2048;

inline int tag_of(int context, Tag tag) { return context * static_cast<int>(Tag::count) + static_cast<int>(tag); }

// A private duplicate of an MPI communicator, on which any number of anyccl's communicators send their messages.
//
// Each rank of such a communicator takes a context, which is a range of tags, and tells its peers. A message carries a
// tag of its receiver's context. A rank never takes the same context twice, so a message can reach no other
// communicator than its own, however late it is and whatever other threads are creating.
//
// A duplicate that has carried such messages is never freed. MPI would use its identity again for the next
// communicator, ours or the program's, and deliver there what was still on its way.
//
// Any thread may call these functions.
class Duplicate {
 public:
  // Starts to duplicate `original`, which points to an MPI_Comm or is null for MPI_COMM_WORLD. The caller holds the
  // ModuleLock.
  Duplicate(const Module& module, const void* original);
  Duplicate(const Duplicate&) = delete;
  Duplicate& operator=(const Duplicate&) = delete;
  // Only a duplicate that is ready and has had no context may be destroyed.
  ~Duplicate();

  // Whether all ranks have made the duplicate. The other functions may be called only after that.
  bool is_ready();
  int rank() const { return rank_; }
  int size() const { return size_; }
  std::string mpi_name() const;
  const Module& module() const { return module_; }
  const Handle& comm() const { return comm_; }

  int open_context();
  // Messages that are left over in the context are discarded, now and for a while, which is longer after a fault.
  void close_context(int context, bool faulted) noexcept;

  // A message holds at most INT_MAX bytes.
  Handle send(const void* data, size_t bytes, int peer, int peer_context, Tag tag);
  Handle receive(void* data, size_t capacity, int peer, int context, Tag tag);
  Handle all_gather(const void* mine, void* all, size_t bytes);
  bool is_done(Handle& request);

  // Takes back a receive, unless it has begun. Returns false if the module is too old to follow the request further.
  bool cancel_receive(Handle& request);
  // Stops following a send. MPI reads its data if a receive ever matches it.
  void forget_send(Handle& request);
  // Keeps the memory for as long as MPI may use it.
  void keep_until_done(Handle request, std::shared_ptr<const void> memory);
  void keep_for_ever(std::shared_ptr<const void> memory);

  CreationId begin_creation(uint64_t key);
  void end_creation(CreationId creation) noexcept;
  void send_notice(const Notice& notice, int peer);
  // Waits a short while for the notices to leave, since MPI moves data only while it is polled.
  void flush_notices();
  // The context of a rank whose arrival has been heard of. poll_fault() is what takes in new notices.
  std::optional<int> context_of(CreationId creation, int sender);
  // The fault that another rank has reported for the creation or for the context, if any has.
  std::optional<Failure> poll_fault(CreationId creation, int context);

 private:
  struct Unfinished {
    Handle request;
    std::shared_ptr<const void> memory;
  };

  void discard_messages(int context);
  void drop_finished(std::vector<Unfinished>& transfers);

  const Module& module_;
  Handle comm_;
  Handle duplication_;
  int rank_ = 0;
  int size_ = 0;
  int largest_tag_ = 0;
  int last_context_ = 0;  // Context 0 has the inbox's tag.
  std::optional<Inbox> inbox_;
  std::deque<int> closed_contexts_;
  std::vector<Unfinished> unsent_notices_;
  std::vector<Unfinished> unfinished_;
  std::vector<std::shared_ptr<const void>> kept_for_ever_;
};

// Holds one context of a duplicate.
class Context {
 public:
  explicit Context(Duplicate& duplicate) : duplicate_(duplicate), number_(duplicate.open_context()) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { duplicate_.close_context(number_, faulted_); }

  Duplicate& duplicate() const { return duplicate_; }
  int number() const { return number_; }
  void mark_faulted() { faulted_ = true; }

 private:
  Duplicate& duplicate_;
  int number_;
  std::atomic<bool> faulted_ = false;
};

}  // namespace anyccl::runtime::mpi

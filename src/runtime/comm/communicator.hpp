#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/fork.hpp"
#include "runtime/comm/backend.hpp"

// The C API's opaque handle is the base of the real class.
struct anyccl_comm {};  // NOLINT(readability-identifier-naming)

namespace anyccl::runtime {

// How a communicator was made, for making others from it.
struct Recipe;
class Sentry;

// What every back end has in common: argument checks, groups, and the rule of one thread at a time.
class Communicator : public anyccl_comm {
 public:
  Communicator(std::unique_ptr<Backend> backend, std::shared_ptr<const Recipe> recipe);
  ~Communicator();

  int rank() const { return rank_; }
  int size() const { return size_; }
  const std::shared_ptr<const Recipe>& recipe() const { return recipe_; }
  Backend& backend() const { return *backend_; }
  Team& team() const { return backend_->team(); }
  const std::string& description() const { return description_; }

  // A forked child has the parent's mappings and handles, but is no rank.
  bool inherited() const { return owner_.forked_since(); }
  void check_not_inherited() const {
    if (inherited()) refuse_in_child();
  }

  // Checks the call, and runs it or adds it to this thread's group.
  void submit(const Call& call);
  // The same for uneven counts. `send_counts` is ignored for all_gather_v.
  void submit_uneven(Call call, const size_t* send_counts, const size_t* send_offsets, const size_t* recv_counts,
                     const size_t* recv_offsets);

  void wait(void* stream);
  // Throws the fault, if there is one or a kernel has just reported one.
  void check_health() const;
  // From now on waits heed what it sees, and it is stopped with the communicator.
  void keep_an_eye_on(const std::shared_ptr<Sentry>& sentry);
  // Throws if another thread is inside a call.
  void check_unused() const;
  // It expires with the communicator, though the team may live on while a back end cleans up.
  std::weak_ptr<const Team> lifeline() const { return lifeline_; }

  // Held during a call. A second thread gets an error instead of corrupting the protocol.
  class Turn {
   public:
    explicit Turn(Communicator& communicator) : busy_(&communicator.busy_) {
      communicator.check_not_inherited();
      if (busy_->exchange(true, std::memory_order_acquire)) refuse_second_thread();
    }
    Turn(Turn&& other) noexcept : busy_(std::exchange(other.busy_, nullptr)) {}
    Turn& operator=(Turn&&) = delete;
    ~Turn() {
      if (busy_ != nullptr) busy_->store(false, std::memory_order_release);
    }

   private:
    std::atomic<bool>* busy_;
  };

 private:
  std::vector<std::shared_ptr<Sentry>> sentries() const;
  [[noreturn]] static void refuse_in_child();
  [[noreturn]] static void refuse_second_thread();

  std::unique_ptr<Backend> backend_;
  int rank_;
  int size_;
  std::shared_ptr<const Recipe> recipe_;
  std::string description_;
  base::ProcessMark owner_;
  std::shared_ptr<const Team> lifeline_{&team(), [](const Team*) {}};
  mutable std::mutex sentries_mutex_;
  std::vector<std::weak_ptr<Sentry>> sentries_;
  std::atomic<bool> has_sentries_ = false;
  std::atomic<bool> busy_ = false;
  std::atomic<int> waiters_ = 0;  // Waiting for a stream may go on beside another thread's calls.
};

}  // namespace anyccl::runtime

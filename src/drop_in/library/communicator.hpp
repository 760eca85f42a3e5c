// The program holds the real library's handles. This is what the drop-in keeps beside each.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "drop_in/library/faults.hpp"
#include "drop_in/library/roll_call.hpp"

namespace anyccl::drop_in {

// Whether ANYCCL_DETERMINISTIC is set, and whether ANYCCL_BACKEND is `direct`.
bool wants_fixed_bits();
bool wants_direct();

// What the program's ncclConfig_t and NCCL's variables say of a communicator.
struct Settings {
  bool is_blocking = true;
  int max_blocks = 0;
  bool wants_no_blocks = false;

  // Returns those of a communicator that is made with `config`. A null config leaves them as they are.
  Settings configured(const CommConfig* config) const;
};

struct Identity {
  void* handle;
  std::string key;  // The same on all ranks, and different for each communicator.
  Settings settings;
  int size = 0;
  bool speaks = false;             // One rank of each host does.
  std::vector<int> local_ranks{};  // The ranks on this host, if the communicator has others.
};

class Communicator {
 public:
  // All calls on it go straight to the library, for the given reason.
  Communicator(Identity identity, std::string why_unattached);
  // All ranks call this together, and it throws on all if they cannot attach. `cancelled` makes it give up.
  Communicator(Identity identity, RollCall& roll_call, const std::atomic<bool>& cancelled);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  const Identity& identity() const { return identity_; }
  // This is null if the communicator is not attached.
  anyccl_comm* attached() const { return attached_; }
  const char* why_unattached() const { return why_unattached_.c_str(); }

  // Who should run a call that either could.
  anyccl_preference preference() const;
  void note_window() { has_window_.store(true); }

  // These return NCCL's result for the fault, if there is one, which the program has then collected.
  int fault();
  int asked_for_fault();
  int look_for_dead_ranks();
  int await_calls();
  bool has_fault() const { return attached_ != nullptr && runtime().comm_known_fault(attached_) != ANYCCL_OK; }
  // Call this just before the real library is told to abort the communicator's work.
  void stop();

  // Gives the report what has changed about the ranks that arrive last.
  void report_arrivals();

  // The real handle may be freed once this has returned.
  void mark_ended();
  // Asks the real library for the communicator's state, unless the program has ended it.
  int real_state() const;

 private:
  static int is_interrupted(void* context);
  int collect(anyccl_status status);

  Identity identity_;
  std::string why_unattached_;
  anyccl_comm* attached_ = nullptr;
  std::shared_ptr<FaultGuard> guard_;
  bool prefers_direct_ = wants_direct();
  std::atomic<bool> has_window_ = false;
  bool has_ended_ = false;
  std::atomic<uint64_t> reported_arrivals_ = 0;  // A hash of the text.
  // These two are set only while the communicator attaches.
  RollCall* roll_call_ = nullptr;
  const std::atomic<bool>* cancelled_ = nullptr;
};

// Calls the real ncclCommGetAsyncError, which two threads must not be in at once for a non-blocking communicator.
int real_async_error(void* handle, int* state);

// The table of the program's communicators. Any thread may use it.
std::shared_ptr<Communicator> find_communicator(void* handle);
void add_communicator(std::shared_ptr<Communicator> communicator);
void remove_communicator(void* handle);
void note_arrivals_of_all();

}  // namespace anyccl::drop_in

#include "runtime/backends/mpi/library.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "base/environment.hpp"
#include "base/shared_library.hpp"
#include "base/threads.hpp"
#include "runtime/core/log.hpp"
#include "runtime/core/polling.hpp"

namespace anyccl::runtime::mpi {
namespace {

constexpr int kPending = -1;
constexpr auto kLimitedWaitAtExit = std::chrono::seconds(3);

struct Lifetime {
  const Module* module;
  WaitPolicy wait_policy;
  base::ProcessMark owner;
  std::atomic<int> start_result = kPending;
  std::atomic<bool> finished = false;
};

std::atomic<bool> finalize_skipped = false;
std::atomic<bool> wait_at_exit_limited = false;
bool is_ending = false;

struct DeferredAction {
  std::function<void()> action;
  DeferredAction* next;
};

// A thread shares this with its own signal handlers, and with no other thread.
struct ThreadState {
  std::atomic<bool> holds_module_lock = false;
  std::atomic<DeferredAction*> deferred = nullptr;
};
constinit thread_local ThreadState thread_state;

[[gnu::noinline]] void run_deferred_actions() noexcept {
  for (DeferredAction* next = thread_state.deferred.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<DeferredAction> entry(next);
    next = entry->next;
    try {
      entry->action();
    } catch (const std::exception& error) {
      log_line(error.what());
    }
  }
}

std::mutex& module_mutex() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

std::vector<std::weak_ptr<NodeGroup>>& live_nodes() {
  static auto* const nodes = new std::vector<std::weak_ptr<NodeGroup>>;
  return *nodes;
}

// MPI's blocking calls have no deadline, so they run on threads that can be left behind.
void finish_at_exit(int status, void* context) {
  auto& lifetime = *static_cast<Lifetime*>(context);
  // A rank that exits without finalising makes the launcher end the job. After a failure, the other ranks need that.
  if (status != 0 || finalize_skipped.load() || lifetime.owner.forked_since() || lifetime.module->is_finished()) return;
  if (ModuleLock::is_held_by_this_thread()) return;  // A signal handler has called exit() inside MPI.
  try {
    {
      const std::lock_guard lock(base::process_mutex());
      for (const std::weak_ptr<NodeGroup>& entry : live_nodes()) {
        if (const std::shared_ptr<NodeGroup> node = entry.lock()) node->publish_departure();
      }
    }
    base::start_background_thread("anyccl-mpi", [&lifetime] {
      const ModuleLock lock;
      lifetime.module->finish();
      lifetime.finished.store(true);
    });
    base::Clock::duration timeout = lifetime.wait_policy.timeout;
    if (wait_at_exit_limited.load()) timeout = std::min<base::Clock::duration>(timeout, kLimitedWaitAtExit);
    poll_until(
        {timeout}, "MPI_Finalize", [&] { return lifetime.finished.load(); },
        [] { return MissingRanks{"a rank has not exited"}; });
  } catch (const std::exception& error) {
    log_line(error.what());
  }
}

}  // namespace

std::string module_path() {
  const std::filesystem::path library = base::path_of_code(reinterpret_cast<const void*>(&module_path));
  return base::environment("ANYCCL_MPI_MODULE").value_or(library.parent_path() / "anyccl" / "libanyccl_mpi.so");
}

const Module& load_module() {
  const std::string path = module_path();
  std::string error;
  const std::optional<base::SharedLibrary> file = base::SharedLibrary::open(path, error);
  const Module* (*entry)() = nullptr;
  if (file && file->find("anyccl_mpi_module", entry) && entry()->version <= kModuleVersion) return *entry();
  fail(ANYCCL_UNAVAILABLE, "cannot load the MPI module ", path, ": ",
       file ? "it is not a module of this or an earlier release" : error,
       "; build anyccl where MPI is installed, or set ANYCCL_MPI_MODULE");
}

const Module& started_module(const WaitPolicy& wait_policy) {
  const Module& module = load_module();
  static Lifetime* const kOwnStart = [&]() -> Lifetime* {
    if (module.is_started()) return nullptr;
    auto* lifetime = new Lifetime{&module, wait_policy, {}};
    base::start_background_thread("anyccl-mpi",
                                  [lifetime] { lifetime->start_result.store(lifetime->module->start()); });
    return lifetime;
  }();
  if (kOwnStart != nullptr) {
    poll_until(
        wait_policy, "MPI_Init", [] { return kOwnStart->start_result.load() != kPending; },
        [] { return MissingRanks{"a rank has not started, and MPI does not say which"}; });
    if (kOwnStart->start_result.load() != 0)
      fail(ANYCCL_SYSTEM_ERROR, "MPI_Init failed with code ", kOwnStart->start_result.load());
    // Exit handlers run in reverse order. Ours is registered after MPI's own, so that it runs before them.
    [[maybe_unused]] static const int kRegistered = on_exit(finish_at_exit, kOwnStart);
  }
  if (module.is_finished()) fail(ANYCCL_UNAVAILABLE, "MPI has been finalised");
  return module;
}

void depart_before_finalize(const std::shared_ptr<NodeGroup>& node) {
  const std::lock_guard lock(base::process_mutex());
  std::erase_if(live_nodes(), [](const std::weak_ptr<NodeGroup>& entry) { return entry.expired(); });
  live_nodes().push_back(node);
}

void limit_wait_at_exit() { wait_at_exit_limited.store(true); }

void prepare_exit_after(const Failure& fault) {
  if (fault.status() == ANYCCL_TIMEOUT || fault.status() == ANYCCL_PEER_LOST) limit_wait_at_exit();
}

void skip_finalize() { finalize_skipped.store(true); }

void mark_ending() { is_ending = true; }

bool has_ended(const Module& module) { return is_ending || module.is_finished(); }

ModuleLock::ModuleLock() {
  check_not_held();
  thread_state.holds_module_lock.store(true, std::memory_order_relaxed);
  module_mutex().lock();
}

ModuleLock::~ModuleLock() {
  module_mutex().unlock();
  ThreadState& state = thread_state;
  state.holds_module_lock.store(false, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (state.deferred.load(std::memory_order_relaxed) != nullptr) run_deferred_actions();
}

bool ModuleLock::is_held_by_this_thread() { return thread_state.holds_module_lock.load(std::memory_order_relaxed); }

void ModuleLock::check_not_held() {
  if (is_held_by_this_thread())
    fail(ANYCCL_INVALID_ARGUMENT, "a signal handler cannot use MPI while the thread that it interrupted is inside MPI");
}

void ModuleLock::run_when_released(std::function<void()> action) {
  if (!is_held_by_this_thread()) return action();
  auto* const entry = new DeferredAction{std::move(action), thread_state.deferred.load()};
  while (!thread_state.deferred.compare_exchange_weak(entry->next, entry)) continue;
}

void throw_mpi_error(const Module& module, const char* action, int code) {
  limit_wait_at_exit();
  fail(ANYCCL_SYSTEM_ERROR, "MPI could not ", action, ": ", module.error_text(code));
}

}  // namespace anyccl::runtime::mpi

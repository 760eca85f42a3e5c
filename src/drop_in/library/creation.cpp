#include "drop_in/library/creation.hpp"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>

#include "base/environment.hpp"
#include "base/hash.hpp"
#include "base/threads.hpp"
#include "drop_in/offered_channel.hpp"

namespace anyccl::drop_in {

class Creation {
 public:
  enum class Stage { in_library, attaching, over };

  // The ranks meet only if they agree on all that decides the path of a call.
  Creation(Identity child, void* made_from, bool blocks, void** result)
      : identity(std::move(child)),
        parent(made_from),
        is_blocking(blocks),
        out(result),
        roll_call(std::in_place, base::concat(identity.key, wants_fixed_bits(), wants_direct())) {}

  // A split's handle comes late, and the program may have it before we do.
  bool involves(void* handle) const {
    return handle == identity.handle || handle == parent || (identity.handle == nullptr && handle == written_handle());
  }
  void* written_handle() const { return std::atomic_ref(*out).load(); }

  Identity identity;
  void* parent;
  bool is_blocking;  // The creating call then waits, and the program never expects to hear "in progress".
  void** out;
  std::optional<RollCall> roll_call;
  std::atomic<bool> cancelled = false;
  Stage stage = Stage::in_library;  // The mutex of Pending guards this, and the handle.
};

namespace {

using Stage = Creation::Stage;

int ask_library(int (*query)(void*, int*), void* handle) {
  int answer = 0;
  if (query == nullptr || query(handle, &answer) != kSuccess)
    throw std::runtime_error("the library does not tell its size or the rank");
  return answer;
}

// Across hosts the library moves all data, so a host attaches without asking the others. It does so only if the hosts
// can compare their calls, under a key that no earlier job has used.
void check_that_hosts_can_attach() {
  const std::string absence =
      "some of its ranks are on other hosts, or are not under `anyccl exec` with the same settings";
  if (!base::environment("ANYCCL_RENDEZVOUS_DIR") && !offered_channel())
    throw std::runtime_error(absence +
                             "; to have several hosts checked, set ANYCCL_RENDEZVOUS_DIR to a folder that all see");
  if (base::environment("NCCL_COMM_ID"))
    throw std::runtime_error(absence + ", and with NCCL_COMM_ID the hosts could not tell this job from an earlier one");
}

std::shared_ptr<Communicator> attach(Identity identity, RollCall& roll_call, const std::atomic<bool>& cancelled) {
  std::string why;
  try {
    identity.size = ask_library(ANYCCL_REAL_AS(ncclCommCount, int (*)(void*, int*)), identity.handle);
    if (identity.size == 1) return std::make_shared<Communicator>(identity, "the communicator has one rank");
    if (roll_call.count(static_cast<size_t>(identity.size)) < static_cast<size_t>(identity.size)) {
      check_that_hosts_can_attach();
      const int rank = ask_library(ANYCCL_REAL_AS(ncclCommUserRank, int (*)(void*, int*)), identity.handle);
      identity.local_ranks = roll_call.exchange_ranks(rank, cancelled);
    }
    identity.speaks = roll_call.speaks();
    auto communicator = std::make_shared<Communicator>(identity, roll_call, cancelled);
    roll_call.announce_success();
    return communicator;
  } catch (const std::exception& error) {
    why = error.what();
    // A host without the flag takes no part in the set-up, and to the others it merely seems to be late.
    if (wants_fixed_bits() && !identity.local_ranks.empty())
      why += "; check that all hosts run under `anyccl exec --deterministic`";
  }
  if (roll_call.speaks() && !cancelled.load())
    say_once(base::concat("a communicator of ", identity.size, " ranks runs on the library alone, unchecked: ", why));
  return std::make_shared<Communicator>(identity, "not attached: " + why);
}

void warn_of_second_library() {
  const std::string other = unwrapped_library();
  if (!other.empty())
    say_once(base::concat("this process has loaded ", other, ", but the drop-in wraps ", real_path(),
                          "; ANYCCL_NCCL_LIBRARY or ANYCCL_RCCL_LIBRARY chooses the library"));
}

// The creations that the real library has accepted, and that are not over.
class Pending {
 public:
  static Pending& of_process() {
    static auto* const pending = new Pending;
    return *pending;
  }

  // Gives each use of a name its own key. The ranks of a communicator have all used its name equally often.
  std::string key_for(const std::string& name, const std::string& place) {
    const std::lock_guard lock(mutex_);
    const uint64_t use = ++uses_[base::hash_text(place, base::hash_text(name))];
    return base::hex(base::hash_text(name, use));
  }

  void follow(const Creations& creations, bool waits) {
    std::unique_lock lock(mutex_);
    list_.insert(list_.end(), creations.begin(), creations.end());
    is_empty_.store(list_.empty());
    advance();
    if (is_in_library() && !std::exchange(is_polling_, true))
      base::start_background_thread("anyccl-create", [this] { poll(); });
    if (waits)
      changed_.wait(lock, [&] { return std::ranges::count(creations, Stage::attaching, &Creation::stage) == 0; });
  }

  bool involves(void* handle) {
    if (is_empty_.load()) return false;
    const std::lock_guard lock(mutex_);
    advance();
    return std::ranges::any_of(
        list_, [&](const auto& creation) { return !creation->is_blocking && creation->involves(handle); });
  }

  void await(void* handle) {
    if (is_empty_.load()) return;
    std::unique_lock lock(mutex_);
    advance();
    changed_.wait(lock, [&] { return !is_attaching(handle); });
  }

  void cancel(void* handle) {
    std::unique_lock lock(mutex_);
    for (const std::shared_ptr<Creation>& creation : Creations(list_)) {
      if (creation->stage == Stage::attaching && creation->identity.handle == handle) creation->cancelled.store(true);
      if (creation->stage == Stage::in_library && creation->involves(handle)) end(*creation);
    }
    changed_.wait(lock, [&] { return !is_attaching(handle); });
  }

 private:
  bool is_in_library() const { return std::ranges::count(list_, Stage::in_library, &Creation::stage) != 0; }

  // The peers wait for this rank to attach, and the program may not ask about its communicator for a long time.
  void poll() {
    std::unique_lock lock(mutex_);
    for (; is_in_library(); advance()) changed_.wait_for(lock, std::chrono::milliseconds(1));
    is_polling_ = false;
  }

  bool is_attaching(void* handle) const {
    return std::ranges::any_of(list_, [&](const auto& creation) {
      return creation->stage == Stage::attaching && creation->identity.handle == handle;
    });
  }

  static int state_of(void* handle) {
    int state = kSuccess;
    const int result = handle != nullptr ? real_async_error(handle, &state) : kSuccess;
    return result != kSuccess ? result : state;
  }

  void advance() {
    for (const std::shared_ptr<Creation>& creation : Creations(list_)) {
      if (creation->stage != Stage::in_library) continue;
      // A parent may have an error of its own, which is why the program shrinks it.
      if (state_of(creation->parent) == kInProgress) continue;
      void*& handle = creation->identity.handle;
      if (handle == nullptr) handle = creation->written_handle();
      const int state = state_of(handle);
      if (state != kInProgress) state == kSuccess&& handle != nullptr ? start_attaching(creation) : end(*creation);
    }
  }

  void start_attaching(const std::shared_ptr<Creation>& creation) try {
    creation->stage = Stage::attaching;
    base::start_background_thread("anyccl-attach", [this, creation] {
      const InsideLibrary inside;
      warn_of_second_library();
      if (creation->roll_call) add_communicator(attach(creation->identity, *creation->roll_call, creation->cancelled));
      const std::lock_guard lock(mutex_);
      end(*creation);
    });
  } catch (const std::system_error& error) {
    say_once(std::string("a communicator runs on the library alone, unchecked: cannot start a thread: ") +
             error.what());
    end(*creation);
  }

  void end(Creation& creation) {
    creation.stage = Stage::over;
    creation.roll_call.reset();
    std::erase_if(list_, [&](const auto& each) { return each.get() == &creation; });
    is_empty_.store(list_.empty());
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Creations list_;
  bool is_polling_ = false;
  std::atomic<bool> is_empty_ = true;
  std::map<uint64_t, uint64_t> uses_;
};

}  // namespace

std::shared_ptr<Creation> begin_creation(const std::string& name, int place, const CommConfig* config, void** out) {
  if (out == nullptr) return nullptr;
  const std::string key = Pending::of_process().key_for(name, std::to_string(place));
  const Settings settings = Settings().configured(config);
  return std::make_shared<Creation>(Identity{nullptr, key, settings}, nullptr, settings.is_blocking, out);
}

std::shared_ptr<Creation> begin_derivation(void* parent, const std::string& name, int color, const CommConfig* config,
                                           void** out) {
  const std::shared_ptr<Communicator> known = await_communicator(parent);
  if (!known || out == nullptr) return nullptr;
  const Identity& origin = known->identity();
  const std::string key = Pending::of_process().key_for(origin.key + name, base::concat(parent));
  if (color == kNoColor) return nullptr;
  return std::make_shared<Creation>(
      Identity{nullptr, base::concat(key, "-", color), origin.settings.configured(config)}, parent,
      origin.settings.is_blocking, out);
}

void note_handle(Creation& creation) {
  if (creation.parent == nullptr) creation.identity.handle = creation.written_handle();
}

void follow_creations(const Creations& creations, int result) {
  if (creations.empty() || has_failed(result)) return;
  Pending::of_process().follow(creations, result == kSuccess);
}

bool is_being_created(void* handle) { return Pending::of_process().involves(handle); }

std::shared_ptr<Communicator> await_communicator(void* handle) {
  if (std::shared_ptr<Communicator> communicator = find_communicator(handle)) return communicator;
  Pending::of_process().await(handle);
  return find_communicator(handle);
}

void cancel_creations(void* handle) { Pending::of_process().cancel(handle); }

}  // namespace anyccl::drop_in

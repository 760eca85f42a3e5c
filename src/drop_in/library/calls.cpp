#include "drop_in/library/calls.hpp"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "anyccl/cpp/collective_traits.hpp"
#include "base/stopwatch.hpp"
#include "base/text.hpp"
#include "base/thread_object.hpp"
#include "drop_in/library/report.hpp"

namespace anyccl::drop_in {
namespace {

using detail::traits;

// The library fuses the collectives of a group into one kernel, whereas each of ours is a launch of its own.
constexpr size_t kMostCollectivesInGroup = 4;
constexpr auto kWaitForLaunch = std::chrono::seconds(1);
constexpr std::array<size_t, 12> kElementBytes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

bool is_message(const anyccl_call& call) { return call.collective == ANYCCL_SEND || call.collective == ANYCCL_RECV; }
bool has_known_type(const anyccl_call& call) { return static_cast<size_t>(call.dtype) < kElementBytes.size(); }

bool depends_on_order(const anyccl_call& call) {
  return traits(call.collective).reduces && call.count != 0 && (call.dtype >= ANYCCL_F16 || call.op == ANYCCL_AVG);
}

bool needs_fixed_bits(const anyccl_call& call) { return wants_fixed_bits() && depends_on_order(call); }

int refuse_fixed_bits(const anyccl_call& call, const char* reason) {
  return report_error(
      ANYCCL_UNSUPPORTED,
      base::concat(traits(call.collective).name,
                   " is refused, because fixed bits are asked for and only the library could run it: ", reason));
}

// Returns the reason why libanyccl cannot even put the call on record, or null. The library refuses most such calls.
const char* why_unrecorded(const Communicator* communicator, const anyccl_call& call) {
  if (communicator == nullptr) return "the drop-in has not seen this communicator being made";
  if (communicator->attached() == nullptr) return communicator->why_unattached();
  if (!has_known_type(call)) return "anyccl does not know the type";
  const auto is_rank = [&](int rank) { return rank >= 0 && rank < communicator->identity().size; };
  return is_rank(call.root) && is_rank(call.peer) ? nullptr : "there is no such rank";
}

void count(const Communicator* communicator, const anyccl_call& call, const char* why_library) {
  if (!is_reporting()) return;
  const auto ranks = static_cast<size_t>(communicator != nullptr ? communicator->identity().size : 1);
  const bool is_wide = traits(call.collective).in.per_rank || traits(call.collective).out.per_rank;
  size_t elements = call.count * (is_wide ? ranks : 1);
  if (call.send_counts != nullptr) elements = std::accumulate(call.send_counts, call.send_counts + ranks, size_t{0});
  count_call(call.collective, elements * (has_known_type(call) ? kElementBytes[static_cast<size_t>(call.dtype)] : 1),
             why_library);
}

// A non-blocking communicator launches its work from another thread, and libanyccl can follow only what is on the
// stream. A first call may have to wait for its peers there, and is then left unwatched so that the program goes on.
int await_launch(const Communicator& communicator, int result) {
  if (result != kInProgress) return result;
  for (base::Stopwatch waited; waited.read() < kWaitForLaunch && !communicator.has_fault(); std::this_thread::yield()) {
    const int state = communicator.real_state();
    if (state != kInProgress) return has_failed(state) ? state : result;
  }
  return result;
}

// Runs anyccl_intercept, with `forward` returning the library's result.
template <class ForwardAll>
int intercept(std::span<anyccl_intercepted_call> calls, std::span<Communicator* const> communicators,
              ForwardAll forward) {
  int result = kSuccess;
  auto run = [&] { result = pass_on(forward); };
  const anyccl_status status = runtime().intercept(
      calls.data(), calls.size(), [](void* context) { (*static_cast<decltype(run)*>(context))(); }, &run);
  if (status == ANYCCL_OK) {
    if (has_failed(result)) forget_last_error();
    return result;
  }
  const std::string message = runtime().last_error();
  for (Communicator* communicator : communicators) communicator->fault();
  return report_error(status, message);
}

int make_single_call(Communicator& communicator, const anyccl_call& call, const char* why_library,
                     const Forward& forward) {
  anyccl_intercepted_call entry{communicator.attached(), &call,
                                why_library != nullptr ? ANYCCL_PREFER_LIBRARY : communicator.preference(), nullptr};
  const int result = intercept({&entry, 1}, std::array{&communicator}, [&] {
    return entry.why_library != nullptr ? await_launch(communicator, forward()) : kSuccess;
  });
  if (!has_failed(result)) count(&communicator, call, why_library != nullptr ? why_library : entry.why_library);
  return result;
}

// A thread's open group. The real library's group is open beside it, for the calls that the drop-in does not know.
//
// Who runs a call is decided when the group ends. A call with an extra is passed on at once all the same, because its
// operator or its config may be gone by then. The library does not start it before its own group ends.
class Group {
 public:
  static Group& of_thread() { return base::thread_object<Group>(); }

  static constinit inline thread_local unsigned depth = 0;

  int add(std::shared_ptr<Communicator> communicator, const anyccl_call& call, const char* why_library,
          const Forward& forward) {
    if (why_library != nullptr) {
      if (const int result = note_result(communicator->identity().handle, pass_on(forward)); has_failed(result))
        return result;
    }
    Entry& entry = entries_.emplace_back(
        Entry{std::move(communicator), call, why_library, why_library == nullptr ? forward.copy() : nullptr});
    if (call.send_counts != nullptr) entry.keep_counts();
    return kSuccess;
  }

  void add(const Creations& creations) { creations_.insert(creations_.end(), creations.begin(), creations.end()); }

  // As in the library, a call that fails makes its whole group fail. `handle` is set if the library has been given a
  // call.
  int note_result(void* handle, int result) {
    if (handle != nullptr && !has_failed(result)) forwarded_to_ = handle;
    if (has_failed(result) && failure_ == kSuccess) failure_ = result;
    return result;
  }

  void drop(void* handle) {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.communicator->identity().handle == handle; });
    if (forwarded_to_ == handle) forwarded_to_ = nullptr;
  }

  int end() {
    int result = failure_;
    bool has_ended = false;
    if (result == kSuccess && !entries_.empty()) result = run(has_ended);
    if (!has_ended) {
      if (has_failed(result) && forwarded_to_ != nullptr) spoil_real_group();
      const int real_result = pass_on(end_real_group);
      if (!has_failed(result)) result = real_result;
    }
    follow_creations(clear(), result);
    return result;
  }

  int simulate(const Forward& end) {
    const int result = pass_on([&] {
      for (const Entry& entry : entries_) {
        if (entry.forward) entry.forward();
      }
      return end();
    });
    follow_creations(clear(), result);
    return result;
  }

  static int end_real_group() { return ANYCCL_REAL_AS(ncclGroupEnd, int (*)())(); }

 private:
  struct Entry {
    std::shared_ptr<Communicator> communicator;
    anyccl_call call;
    const char* why_library;
    std::function<int()> forward;  // This is empty if the library has the call already.
    std::vector<size_t> counts{};

    void keep_counts() {
      const int size = communicator->identity().size;
      counts.assign(call.send_counts, call.send_counts + size);
      counts.insert(counts.end(), call.recv_counts, call.recv_counts + size);
      call.send_counts = counts.data();
      call.recv_counts = counts.data() + size;
    }
  };

  static bool is_run_in_steps(const Entry& entry) {
    return depends_on_order(entry.call) &&
           std::string_view(runtime().comm_backend(entry.communicator->attached())) == "ordered";
  }

  int run(bool& has_ended) {
    for (const Entry& entry : entries_) {
      if (std::ranges::count(communicators_, entry.communicator.get()) == 0)
        communicators_.push_back(entry.communicator.get());
    }
    for (const Communicator* communicator : communicators_) leave_many_to_library(communicator);
    for (const Entry& entry : entries_) {
      calls_.push_back({entry.communicator->attached(), &entry.call,
                        entry.why_library != nullptr ? ANYCCL_PREFER_LIBRARY : entry.communicator->preference(),
                        nullptr});
    }
    // libanyccl runs such a reduction in several steps on the library, whose open group would hold them all back.
    const bool pauses = std::ranges::any_of(entries_, is_run_in_steps);
    if (pauses) {
      has_ended = true;
      if (const int early = pass_on([&] { return end_and_await_launch(); }); has_failed(early)) return early;
    }
    const int result = intercept(calls_, communicators_, [&] {
      has_ended = true;
      if (pauses) ANYCCL_REAL_AS(ncclGroupStart, int (*)())();
      return forward_rest();
    });
    for (size_t i = 0; i < entries_.size() && !has_failed(result); ++i) {
      const Entry& entry = entries_[i];
      count(entry.communicator.get(), entry.call,
            entry.why_library != nullptr ? entry.why_library : calls_[i].why_library);
    }
    return result;
  }

  // NCCL needs all ranks to put the same collectives in a group, so they all count alike.
  void leave_many_to_library(const Communicator* communicator) {
    const auto is_own_collective = [&](const Entry& entry) {
      return entry.communicator.get() == communicator && !is_message(entry.call) && entry.call.count != 0;
    };
    if (static_cast<size_t>(std::ranges::count_if(entries_, is_own_collective)) <= kMostCollectivesInGroup ||
        communicator->preference() == ANYCCL_PREFER_DIRECT)
      return;
    for (Entry& entry : entries_) {
      if (is_own_collective(entry) && entry.why_library == nullptr && !needs_fixed_bits(entry.call))
        entry.why_library = "the library fuses the many collectives of this group";
    }
  }

  // If the library refuses one of the calls, the end of its group returns that error too.
  int forward_rest() {
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (calls_[i].why_library != nullptr && entries_[i].forward) entries_[i].forward();
    }
    return end_and_await_launch();
  }

  int end_and_await_launch() const {
    int result = end_real_group();
    for (const Communicator* communicator : communicators_) result = await_launch(*communicator, result);
    return result;
  }

  // The library has no function that cancels a group, but it launches nothing of one in which a call was invalid.
  void spoil_real_group() const {
    const auto broadcast = ANYCCL_REAL_AS(ncclBroadcast, int (*)(const void*, void*, size_t, int, int, void*, void*));
    pass_on([&] { return broadcast(nullptr, nullptr, 0, ANYCCL_U8, -1, forwarded_to_, nullptr); });
  }

  Creations clear() {
    entries_.clear();
    calls_.clear();
    communicators_.clear();
    failure_ = kSuccess;
    forwarded_to_ = nullptr;
    return std::exchange(creations_, {});
  }

  std::vector<Entry> entries_;
  std::vector<anyccl_intercepted_call> calls_;
  std::vector<Communicator*> communicators_;
  Creations creations_;
  int failure_ = kSuccess;
  void* forwarded_to_ = nullptr;
};

int note_in_group(void* forwarded_to, int result) {
  return Group::depth != 0 ? Group::of_thread().note_result(forwarded_to, result) : result;
}

}  // namespace

int make_call(void* handle, const anyccl_call& call, Extra extra, const Forward& forward) {
  std::shared_ptr<Communicator> communicator = await_communicator(handle);
  if (const char* const reason = why_unrecorded(communicator.get(), call)) {
    const bool is_alone = communicator && communicator->identity().size == 1;
    if (needs_fixed_bits(call) && !is_alone) return note_in_group(nullptr, refuse_fixed_bits(call, reason));
    const int result = pass_on(forward);
    has_failed(result) ? forget_last_error() : count(communicator.get(), call, reason);
    return note_in_group(handle, result);
  }
  if (traits(call.collective).reduces && static_cast<unsigned>(call.op) > ANYCCL_AVG)
    extra = {"its operator is a PreMulSum"};
  if (extra.reason != nullptr && needs_fixed_bits(call)) {
    if (!extra.is_only_a_hint) return note_in_group(nullptr, refuse_fixed_bits(call, extra.reason));
    extra = {};
  }
  if (Group::depth == 0) return make_single_call(*communicator, call, extra.reason, forward);
  return Group::of_thread().add(std::move(communicator), call, extra.reason, forward);
}

bool is_group_open() { return Group::depth != 0; }

int start_group() {
  const int result = pass_on(ANYCCL_REAL_AS(ncclGroupStart, int (*)()));
  if (result == kSuccess) ++Group::depth;
  return result;
}

int end_group() {
  if (Group::depth == 0 || --Group::depth != 0) return pass_on(Group::end_real_group);
  return Group::of_thread().end();
}

int end_simulated_group(const Forward& end) {
  if (Group::depth == 0 || --Group::depth != 0) return pass_on(end);
  return Group::of_thread().simulate(end);
}

int finish_creating_call(Creations creations, int result) {
  forget_last_error();
  if (has_failed(result)) return result;
  std::erase(creations, nullptr);
  for (const std::shared_ptr<Creation>& creation : creations) note_handle(*creation);
  Group::depth != 0 ? Group::of_thread().add(creations) : follow_creations(creations, result);
  return result;
}

void drop_grouped_calls(void* handle) {
  if (Group::depth != 0) Group::of_thread().drop(handle);
}

}  // namespace anyccl::drop_in

// Finds the fastest settings for this machine, one setting after the other and starting from the defaults.
//
// Each comparison times a changed tuning in turn with the best so far, on one collective and size. As in a program, the
// input is written before each call and the output is read after it. Without that, a setting would look best that
// leaves old input in the peers' caches, or new output in memory. For a threshold, every size is timed with the feature
// on and off, and the threshold is the size that gives the smallest product of the times. For the size of a piece, each
// candidate is timed at a few large sizes. A default stays unless the change gains more than timings vary.
#include "runtime/backends/shm/tune.hpp"

#include <cmath>
#include <numeric>

#include "runtime/backend/agreement.hpp"
#include "runtime/backends/shm/stored_tuning.hpp"
#include "runtime/core/json_text.hpp"
#include "runtime/core/overrides.hpp"

namespace anyccl::runtime::shm {
namespace {

constexpr double kLeastGain = 0.05;
constexpr size_t kTurns = 15;
constexpr size_t kBatchBytes = 2 * kMiB;

// A setting, the collective that shows its effect, and the sizes of a part at which it may lie.
struct Subject {
  size_t Tuning::* setting;
  anyccl_collective kind;
  size_t least;
  size_t most;
};

class Tuner {
 public:
  Tuner(HostBackend& backend, RankState& state, const Signature& signature, size_t largest)
      : backend_(backend),
        state_(state),
        agreement_(state.node, "comm_tune"),
        signature_(signature),
        largest_(largest),
        defaults_(with_changes(default_tuning(state.ranks, state.node.oversubscribed()), state.ranks, "", "")),
        best_(defaults_) {}

  void measure(bool with_single_copy) {
    agreement_.run_on_all([&] {
      check_fits_in_memory(2 * largest_ * state_.ranks);
      in_.resize(largest_ / sizeof(float));
      out_.resize(in_.size());
    });
    choose_threshold({&Tuning::string_copy_from, ANYCCL_ALL_GATHER, 1 * kKiB, 64 * kKiB});
    choose_piece({&Tuning::piece, ANYCCL_ALL_REDUCE, 32 * kKiB, 1 * kMiB});
    choose_threshold({&Tuning::sliced_from, ANYCCL_ALL_REDUCE, 256, 4 * kMiB});
    choose_threshold({&Tuning::streaming_from, ANYCCL_ALL_REDUCE, 512 * kKiB, 64 * kMiB});
    choose_threshold({&Tuning::one_way_streaming_from, ANYCCL_BROADCAST, 16 * kKiB, 4 * kMiB});
    if (with_single_copy)
      choose_threshold({&Tuning::single_copy_from, ANYCCL_ALL_TO_ALL, 8 * kKiB, best_.single_copy_to});
    if (std::ranges::max(agreement_.gather([&] { return state_.threads.available(); })) > 1)
      choose_threshold({&Tuning::threads_from, ANYCCL_ALL_REDUCE, 4 * kKiB, 1 * kMiB});
  }

  const Tuning& best() const { return best_; }
  const std::vector<JsonText>& results() const { return results_; }

  // Returns the settings that differ from their defaults, in the form of ANYCCL_SHM_TUNING.
  std::string changes() const {
    std::vector<std::string> changed;
    for (const auto& [name, field] : settings()) {
      if (best_.*field != defaults_.*field) changed.push_back(base::concat(name, "=", text_of(best_.*field)));
    }
    return base::join(changed, ",");
  }

 private:
  static std::string text_of(size_t value) { return value == kNever ? "never" : std::to_string(value); }

  bool fits(const Subject& subject, size_t bytes) const {
    return larger_buffer(call_of(subject, bytes), state_.ranks) <= largest_;
  }

  void choose_threshold(const Subject& subject) {
    size_t& threshold = best_.*subject.setting;
    // These are logarithms of the product of times, relative to the feature being on at all sizes.
    double cost = 0;
    double cost_of_default = 0;
    std::pair<double, size_t> cheapest{0, std::min(subject.least, threshold)};
    for (size_t bytes = subject.least; bytes <= subject.most && fits(subject, bytes); bytes *= 2) {
      cost += compare(subject, bytes, 0, kNever);
      if (bytes < threshold) cost_of_default = cost;
      const bool is_last = 2 * bytes > subject.most;
      if (cost < cheapest.first) cheapest = {cost, is_last ? kNever : 2 * bytes};
    }
    if (cheapest.first < cost_of_default - 2 * kLeastGain) threshold = cheapest.second;
  }

  void choose_piece(const Subject& subject) {
    size_t& piece = best_.*subject.setting;
    for (size_t candidate = subject.least; candidate <= subject.most; candidate *= 2) {
      std::vector<double> costs;
      for (size_t bytes = subject.most; bytes <= 16 * subject.most && fits(subject, bytes); bytes *= 4) {
        if (candidate != piece) costs.push_back(compare(subject, bytes, piece, candidate));
      }
      if (std::reduce(costs.begin(), costs.end()) < -kLeastGain * static_cast<double>(costs.size())) piece = candidate;
    }
  }

  // Returns the logarithm of the time with the second value over that with the first. All ranks get the same.
  double compare(const Subject& subject, size_t bytes, size_t first, size_t second) {
    const Call call = call_of(subject, bytes);
    const std::array<size_t, 2> values = {first, second};
    std::array<std::array<double, kTurns>, 2> times{};
    std::array<double, kTurns> ratios{};
    for (size_t turn = 0; turn < kTurns; ++turn) {
      for (const size_t which : {turn % 2, 1 - turn % 2}) {
        state_.tuning = best_;
        state_.tuning.*subject.setting = values[which];
        times[which][turn] = microseconds_of(call);
      }
      ratios[turn] = times[1][turn] / times[0][turn];
    }
    const auto median = [](std::array<double, kTurns> all) {
      std::ranges::sort(all);
      return all[kTurns / 2];
    };
    const auto name = std::ranges::find(settings(), subject.setting, &Setting::second)->first;
    for (const size_t which : {size_t{0}, size_t{1}}) {
      results_.push_back(JsonText::object({{"setting", name},
                                           {"value", text_of(values[which])},
                                           {"collective", traits(subject.kind).name},
                                           {"bytes", larger_buffer(call, state_.ranks)},
                                           {"time_us", median(times[which])}}));
    }
    return std::log(median(ratios));
  }

  // Returns the slowest rank's mean over a batch. The first call only fills the caches and brings the ranks into step.
  double microseconds_of(Call call) {
    const size_t bytes = larger_buffer(call, state_.ranks);
    const size_t calls = std::clamp<size_t>(kBatchBytes / bytes, 1, 64);
    const size_t input_bytes = call.part_for(static_cast<int>(state_.ranks) - 1).end();
    constexpr int kOrdinaryFloats = 0x3f;
    call.in = in_.data();
    call.out = call.kind == ANYCCL_BROADCAST ? in_.data() : out_.data();
    base::Clock::time_point start;
    for (size_t made = 0; made <= calls; ++made) {
      if (made == 1) start = base::Clock::now();
      if (call.has_input(static_cast<int>(state_.me))) std::memset(in_.data(), kOrdinaryFloats, input_bytes);
      backend_.run_step(call, signature_);
      for (size_t at = 0; at < bytes; at += kCacheLine)
        std::ignore = std::byte{*static_cast<volatile std::byte*>(call.out_at(at))};
      // A program's ranks depend on each other between broadcasts, so its root cannot stage the next one early.
      if (call.kind == ANYCCL_BROADCAST) backend_.run_step({}, signature_);
    }
    const double seconds = base::to_seconds(base::Clock::now() - start);
    return std::ranges::max(agreement_.gather([&] { return seconds; })) * 1e6 / static_cast<double>(calls);
  }

  static Call call_of(const Subject& subject, size_t bytes) {
    return {.kind = subject.kind, .count = bytes / sizeof(float), .dtype = ANYCCL_F32};
  }

  HostBackend& backend_;
  RankState& state_;
  Agreement agreement_;
  Signature signature_;
  size_t largest_;
  Tuning defaults_;
  Tuning best_;
  std::vector<float> in_;
  std::vector<float> out_;
  std::vector<JsonText> results_;
};

}  // namespace

std::string tune(HostBackend& backend, RankState& state, const Signature& signature, size_t largest,
                 const std::string& overrides) {
  if (state.ranks < 2 || state.node.is_one_process()) {
    fail(ANYCCL_UNSUPPORTED, "comm_tune: on CPUs it needs two or more ranks that are processes");
  }
  Agreement agreement(state.node, "comm_tune");
  const std::vector<size_t> limits = agreement.gather([&] { return largest; });
  Tuner tuner(backend, state, signature, std::ranges::min(limits));
  // Users turn the kernel's copies off where that system call is forbidden, and then even a trial may end the process.
  tuner.measure(with_changes({}, state.ranks, overrides, kTuningVariable).single_copy_from != kNever);
  state.tuning = with_changes(tuner.best(), state.ranks, overrides, kTuningVariable);
  std::optional<std::string> path;
  agreement.run_on_all([&] {
    if (state.me == 0) path = store_tuning(state.node, tuner.changes());
  });
  return JsonText::object({{"format_version", 1},
                           {"cpu", processor_name()},
                           {"ranks", state.ranks},
                           {"table", path},
                           {"settings", tuner.changes()},
                           {"results", tuner.results()}})
      .str();
}

}  // namespace anyccl::runtime::shm

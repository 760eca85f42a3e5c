#include "runtime/backends/hybrid/measure.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace anyccl::runtime::hybrid {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr std::array kEvenCollectives = {ANYCCL_ALL_REDUCE, ANYCCL_ALL_GATHER, ANYCCL_REDUCE_SCATTER, ANYCCL_BROADCAST,
                                         ANYCCL_ALL_TO_ALL};
constexpr std::array kAllElements = {Elements::float32_sum, Elements::float16_sum, Elements::other};

// `direct` must be faster by this factor to be chosen, so that noise does not decide.
constexpr double kMargin = 1.03;
// Where the library's faster paths have not been timed, it must beat the ordinary path by this factor.
constexpr double kMarginOverUntimed = 2;
// From this size on only bandwidth counts, so a result holds for all larger sizes too.
constexpr size_t kBandwidthBound = 16 * kMiB;
// A quick measurement goes to no size at which a call takes longer than this.
constexpr double kSlowestQuickCallUs = 2000;

// The odd size reaches the kernels for unaligned buffers.
constexpr std::array<size_t, 2> kCheckedSizes = {64 * kKiB, 12 * kKiB + 4};

void check_results(Trial& trial) {
  const std::array<Contender, 5> algorithms = {{{Buffers::ordinary, "one_shot_to=never"},
                                                {Buffers::ordinary, "one_shot_to=never,packets_to=0"},
                                                {Buffers::ordinary, "one_shot_to=0"},
                                                {Buffers::ordinary, "one_shot_to=0,packets_to=0,round_bytes=512"},
                                                {Buffers::symmetric, "symmetric_from=0"}}};
  trial.compare({ANYCCL_ALL_REDUCE, Elements::float16_sum, kCheckedSizes[0]}, algorithms);
  for (const anyccl_collective kind : kEvenCollectives)
    trial.compare({kind, Elements::float32_sum, kCheckedSizes[1]}, std::span(algorithms).last(3));
  trial.compare({ANYCCL_ALL_TO_ALL_V, Elements::other, kCheckedSizes[1]}, std::span(algorithms).first(1));
  trial.compare({ANYCCL_SEND, Elements::other, 3 * kCheckedSizes[0]}, std::span(algorithms).first(1));
}

class Measurer {
 public:
  Measurer(Trial& trial, size_t largest, Effort effort) : trial_(trial), is_quick_(effort == Effort::quick) {
    // The times of a plain all-reduce say how many calls a round needs at each size, and which sizes are too slow.
    double expected_us = kSlowestQuickCallUs;
    for (size_t bytes = is_quick_ ? 4 * kKiB : kKiB; bytes <= largest; bytes *= is_quick_ ? 4 : 2) {
      const Workload workload{ANYCCL_ALL_REDUCE, Elements::float16_sum, bytes};
      if (expected_us_.empty())
        expected_us = trial.time(workload, std::array{direct(Buffers::ordinary)}, expected_us, 2)[0] / 4;
      expected_us = trial.time(workload, std::array{direct(Buffers::ordinary)}, expected_us, 2)[0];
      expected_us_[bytes] = expected_us;
      if (is_quick_ && 4 * expected_us > kSlowestQuickCallUs) break;
    }
    if (is_quick_) return;
    for (const Buffers buffers : {Buffers::registered, Buffers::window}) {
      if (trial.add_buffers(buffers)) library_buffers_.push_back(buffers);
    }
  }

  Measurement run() && {
    choose_blocks();
    choose_threshold("one_shot_to", Buffers::ordinary, 32 * kKiB, 4 * kMiB);
    choose_threshold("packets_to", Buffers::ordinary, 128 * kKiB, 2 * kMiB);
    choose_threshold("symmetric_from", Buffers::symmetric, 32 * kKiB, 2 * kMiB);
    for (const anyccl_collective kind : kEvenCollectives) {
      for (const Elements elements : kAllElements) {
        if (traits(kind).reduces || elements == Elements::other) choose_routes(kind, elements);
      }
    }
    copy_routes(ANYCCL_ALL_GATHER, ANYCCL_ALL_GATHER_V, UINT64_MAX);
    copy_routes(ANYCCL_REDUCE_SCATTER, ANYCCL_REDUCE_SCATTER_V, UINT64_MAX);
    copy_routes(ANYCCL_ALL_GATHER, ANYCCL_BARRIER, 1);
    choose_route_of_messages();
    return std::move(outcome_);
  }

 private:
  Table& table() { return outcome_.table; }
  size_t largest() const { return expected_us_.rbegin()->first; }

  Contender direct(Buffers buffers, const std::string& also = "") const {
    return {buffers, outcome_.table.settings + "," + also};
  }
  void add_setting(const std::string& setting) { table().settings += (table().settings.empty() ? "" : ",") + setting; }

  std::vector<double> time(const Workload& workload, std::span<const Contender> contenders, bool is_close = false) {
    return trial_.time(workload, contenders, expected_us_.lower_bound(workload.bytes)->second,
                       (is_quick_ ? 2 : 5) + (is_close ? 2 : 0));
  }

  // Blocks are taken from the program's own kernels, so the fewest that come close to the best time are chosen.
  void choose_blocks() {
    constexpr double kClose = 1.05;
    if (largest() < kMiB) return;
    const auto choose_among = [&](const std::vector<std::string>& settings, double tolerance) {
      std::vector<Contender> contenders;
      contenders.reserve(settings.size());
      for (const std::string& setting : settings) contenders.push_back(direct(Buffers::ordinary, setting));
      const std::vector<double> us = time({ANYCCL_ALL_REDUCE, Elements::float16_sum, largest()}, contenders);
      const auto chosen =
          std::ranges::find_if(us, [&](double each) { return each <= tolerance * std::ranges::min(us); });
      add_setting(settings[static_cast<size_t>(chosen - us.begin())]);
    };
    std::vector<std::string> blocks;
    for (size_t count = std::min<size_t>(16, trial_.most_blocks()); count <= trial_.most_blocks(); count *= 2)
      blocks.push_back(base::concat("blocks=", count));
    choose_among(blocks, kClose);
    choose_among({"round_bytes=never", "round_bytes=65536", "round_bytes=32768"}, kMargin);
  }

  // Finds the size at which the algorithm above a threshold overtakes the one below it.
  void choose_threshold(const std::string& name, Buffers buffers, size_t smallest, size_t limit) {
    if (largest() < limit) return;
    const std::array contenders = {direct(buffers, name + "=never"), direct(buffers, name + "=0")};
    size_t bytes = smallest;
    for (; bytes <= limit; bytes *= 2) {
      const std::vector<double> us = time({ANYCCL_ALL_REDUCE, Elements::float16_sum, bytes}, contenders, true);
      if (us[1] * kMargin < us[0]) break;
    }
    add_setting(base::concat(name, "=", bytes / 4 * 3));
  }

  // The sizes between two that were timed go to `direct` if both do. The smallest stands for all below it.
  static uint64_t classes_won(std::span<Timing> series, double margin) {
    uint64_t classes = 0;
    for (size_t i = 0; i < series.size(); ++i) {
      series[i].direct_is_chosen = series[i].direct_us * margin < series[i].vendor_us;
      if (!series[i].direct_is_chosen) continue;
      const size_t bytes = series[i].workload.bytes;
      const size_t from = i == 0 ? 0 : series[i - 1].direct_is_chosen ? series[i - 1].workload.bytes : bytes;
      const bool holds_above = i + 1 == series.size() && bytes >= kBandwidthBound;
      classes |= classes_from(class_of(from), class_of(holds_above ? SIZE_MAX : bytes));
    }
    return classes;
  }

  void choose_routes(anyccl_collective kind, Elements elements) {
    // To the library, a heap of ours is ordinary memory.
    std::vector<Contender> contenders = {direct(Buffers::ordinary), direct(Buffers::symmetric), {Buffers::ordinary}};
    for (const Buffers buffers : library_buffers_) contenders.insert(contenders.end(), {direct(buffers), {buffers}});
    std::map<Buffers, std::vector<Timing>> series;
    for (const auto& [bytes, expected_us] : expected_us_) {
      const Workload workload{kind, elements, bytes};
      const std::vector<double> us = time(workload, contenders);
      for (size_t i = 0; i < contenders.size(); ++i) {
        if (contenders[i].settings)
          series[contenders[i].buffers].push_back(
              {workload, contenders[i].buffers, us[i], us[std::max<size_t>(i + 1, 2)]});
      }
    }
    const auto set = [&](Buffers buffers, uint64_t classes) {
      for (const Elements each : kAllElements) {
        if (each == elements || !traits(kind).reduces) table().classes(kind, buffers, each) = classes;
      }
    };
    set(Buffers::registered, classes_won(series[Buffers::ordinary], kMarginOverUntimed));
    set(Buffers::window, classes_won(series[Buffers::symmetric], kMarginOverUntimed));
    for (auto& [buffers, timings] : series) {
      set(buffers, classes_won(timings, kMargin));
      outcome_.timings.insert(outcome_.timings.end(), timings.begin(), timings.end());
    }
  }

  void copy_routes(anyccl_collective from, anyccl_collective to, uint64_t mask) {
    for (const Elements elements : kAllElements)
      table().classes(to, Buffers::ordinary, elements) = table().classes(from, Buffers::ordinary, elements) & mask;
  }

  // Messages of all sizes take one route, so `direct` must win on average and lose little at any size.
  void choose_route_of_messages() {
    constexpr double kWorstLoss = 1.1;
    std::vector<Timing> timings;
    double log_gain = 0;
    bool loses = false;
    for (const anyccl_collective kind : {ANYCCL_SEND, ANYCCL_ALL_TO_ALL_V}) {
      for (const auto& [bytes, expected_us] : expected_us_) {
        const Workload workload{kind, Elements::other, bytes};
        const std::vector<double> us = time(workload, std::array{direct(Buffers::ordinary), Contender{}});
        timings.push_back({workload, Buffers::ordinary, us[0], us[1]});
        log_gain += std::log(us[1] / us[0] / kMargin);
        loses |= us[0] > kWorstLoss * us[1];
      }
    }
    table().takes_messages = log_gain > 0 && !loses && largest() >= kBandwidthBound;
    for (Timing& timing : timings) timing.direct_is_chosen = table().takes_messages;
    outcome_.timings.insert(outcome_.timings.end(), timings.begin(), timings.end());
  }

  Trial& trial_;
  bool is_quick_;
  std::map<size_t, double> expected_us_;  // Its keys are the sizes to time.
  std::vector<Buffers> library_buffers_;
  Measurement outcome_;
};

}  // namespace

Measurement measure(QueuedBackend& vendor, Agreement& agreement, const std::string& overrides, size_t largest,
                    Effort effort) {
  const Gpu::Scope scope(vendor.gpu());
  const Gpu::RelaxedCapture beside_other_captures(*vendor.gpu());
  Measurement outcome;
  {
    Trial trial(vendor, agreement, overrides, std::max(largest, 4 * kCheckedSizes[0]));
    check_results(trial);
    outcome = Measurer(trial, largest, effort).run();
  }
  // Freeing the trial's memory waits for the GPU, so no rank may start a kernel before all have done that.
  agreement.run_on_all([] {});
  return outcome;
}

}  // namespace anyccl::runtime::hybrid

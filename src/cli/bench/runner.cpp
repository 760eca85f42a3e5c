#include "cli/bench/runner.hpp"

#include <unistd.h>

#include <algorithm>
#include <future>
#include <numeric>

#include "base/clock.hpp"
#include "base/environment.hpp"
#include "base/text.hpp"
#include "cli/bench/report.hpp"
#include "cli/command.hpp"

namespace anyccl::cli::bench {
namespace {

using base::Clock;

struct Sample {
  double seconds;
  size_t wrong;
};

double combine_times(const std::vector<Sample>& samples, int how) {
  const auto [fastest, slowest] = std::ranges::minmax(samples, {}, &Sample::seconds);
  double sum = 0;
  for (const Sample& sample : samples) sum += sample.seconds;
  return std::array{samples[0].seconds, sum / static_cast<double>(samples.size()), fastest.seconds, slowest.seconds}.at(
      static_cast<size_t>(how));
}

// One thread, and the ranks that it drives.
class Worker {
 public:
  Worker(const Plan& plan, std::span<Communicator> comms) : plan_(plan), given_(plan.given), size_(comms[0].size()) {
    ranks_.reserve(comms.size());
    for (Communicator& comm : comms) ranks_.emplace_back(std::move(comm), plan.sizes.back(), given_.registration != 0);
  }

  size_t run() {
    const std::vector<RankInfo> identities = share([](Rank& rank) {
      RankInfo identity = {getpid(), {}, {}};
      gethostname(identity.host.data(), identity.host.size());
      std::string_view(rank.comm().device()).copy(identity.device.data(), identity.device.size());
      return identity;
    });
    if (ranks_[0].comm().rank() == 0) report_.emplace(plan_, ranks_[0].comm(), identities);
    for (const Collective* collective : plan_.collectives) {
      if (report_) report_->begin_table(*collective);
      for (int cycle = 0; given_.cycles == 0 || cycle < given_.cycles; ++cycle) run_collective(*collective);
      if (report_) report_->end_table();
    }
    if (report_) report_->finish();
    // Wait until the report is out, because a rank that exits with a failure ends the job.
    share([](Rank&) { return 0; });
    return wrong_;
  }

 private:
  void run_collective(const Collective& collective) {
    if (collective.kind == ANYCCL_BARRIER) return run_row({&collective, plan_.dtypes[0], ANYCCL_SUM, 0, 0, false});
    const bool every_root = collective.rooted && plan_.root < 0;
    for (const anyccl_dtype dtype : plan_.dtypes) {
      for (const anyccl_op op : collective.reduces ? plan_.ops : std::vector{ANYCCL_MAX}) {
        for (int i = 0; i < (every_root ? size_ : 1); ++i)
          run_sizes({&collective, dtype, op, std::max(plan_.root, i), 0, false});
      }
    }
  }

  void run_sizes(Case what) {
    try {
      for (const size_t bytes : plan_.sizes) {
        what.count = bytes / anyccl_dtype_size(what.dtype) / blocks(*what.collective);
        run_row(what);
      }
    } catch (const Error& error) {
      if (error.status() != ANYCCL_UNSUPPORTED || plan_.dtypes.size() == 1) throw;
      if (report_) report_->skip(error.what());
    }
  }

  void run_row(Case what) {
    const CaseResult out_of_place = measure(what, given_.checks);
    // As in nccl-tests, a collective with no in-place form is timed twice, and the second half is not checked.
    what.in_place = what.collective->has_in_place_form();
    const CaseResult in_place = measure(what, what.in_place ? given_.checks : 0);
    if (report_) report_->add_row(out_of_place, in_place);
  }

  CaseResult measure(const Case& what, int checks) {
    prepare(what, 0);
    for (int i = 0; i < given_.warm_ups; ++i) issue(1);
    wait();
    Sample own = {given_.graph_launches > 0 ? time_graphs() : time_calls(), 0};

    std::vector<size_t> wrong(ranks_.size());
    for (int check = 1; check <= checks; ++check) {
      const Pattern pattern = prepare(what, static_cast<uint64_t>(check));
      issue(1);
      for (size_t i = 0; i < ranks_.size(); ++i) wrong[i] += ranks_[i].count_wrong(pattern);
    }
    const std::vector<Sample> samples = share([&](Rank& rank) {
      own.wrong = wrong[static_cast<size_t>(&rank - ranks_.data())];
      return own;
    });
    size_t all_wrong = 0;
    for (const Sample& sample : samples) all_wrong += sample.wrong;
    // The sum has come through the library under test, which may be faulty, so our own count is its lower bound.
    all_wrong = std::max(all_wrong, std::reduce(wrong.begin(), wrong.end()));
    wrong_ += all_wrong;

    const size_t bytes = what.count * anyccl_dtype_size(what.dtype) * blocks(*what.collective);
    const double seconds = combine_times(samples, given_.average) / given_.iterations / given_.calls_per_group;
    const double algbw = static_cast<double>(bytes) / seconds / 1e9;
    return {what,
            bytes,
            seconds * 1e6,
            algbw,
            algbw * what.collective->bus_factor(size_),
            checks > 0 ? std::optional(all_wrong) : std::nullopt};
  }

  double time_calls() {
    const Clock::time_point start = synchronise();
    for (int i = 0; i < given_.iterations; ++i) {
      issue(given_.calls_per_group);
      if (given_.blocking != 0) wait();
    }
    wait();
    return base::to_seconds(Clock::now() - start);
  }

  double time_graphs() {
    for (Rank& rank : ranks_) check(anyccl_graph_begin(rank.comm().get(), rank.stream()));
    for (int i = 0; i < given_.iterations; ++i) issue(given_.calls_per_group);
    std::vector<Graph> graphs;
    for (Rank& rank : ranks_) {
      anyccl_graph* graph = nullptr;
      check(anyccl_graph_end(rank.comm().get(), rank.stream(), &graph));
      graphs.emplace_back(graph);
    }
    const Clock::time_point start = synchronise();
    for (int launch = 0; launch < given_.graph_launches; ++launch) {
      for (size_t i = 0; i < ranks_.size(); ++i) graphs[i].launch(ranks_[i].stream());
    }
    wait();
    return base::to_seconds(Clock::now() - start) / given_.graph_launches;
  }

  // Synchronises the ranks twice, because a rank that had fallen asleep leaves the first barrier late.
  Clock::time_point synchronise() {
    for (int i = 0; i < 2; ++i) share([](Rank&) { return 0; });
    return Clock::now();
  }

  Pattern prepare(const Case& what, uint64_t seed) {
    const Pattern pattern(what.dtype, what.op, size_, seed * 1000003 + what.count);
    for (Rank& rank : ranks_) rank.prepare(what, pattern);
    return pattern;
  }

  void issue(int calls) {
    if (calls == 1 && ranks_.size() == 1) return ranks_[0].issue();
    group([&] {
      for (int i = 0; i < calls; ++i) std::ranges::for_each(ranks_, &Rank::issue);
    });
  }

  void wait() { std::ranges::for_each(ranks_, &Rank::wait); }

  template <class NoteOf, class Note = std::invoke_result_t<NoteOf, Rank&>>
  std::vector<Note> share(NoteOf note_of) {
    static_assert(sizeof(Note) <= kLargestValue);
    for (Rank& rank : ranks_) {
      const Note note = note_of(rank);
      rank.stage_value(std::as_bytes(std::span(&note, 1)));
    }
    group([&] { std::ranges::for_each(ranks_, &Rank::issue_values); });
    std::vector<Note> notes(static_cast<size_t>(size_));
    for (Rank& rank : ranks_) rank.fetch_values(std::as_writable_bytes(std::span(notes)));
    return notes;
  }

  size_t blocks(const Collective& collective) const {
    return collective.wide_in || collective.wide_out ? static_cast<size_t>(size_) : 1;
  }

  const Plan& plan_;
  const Arguments& given_;
  int size_;
  std::vector<Rank> ranks_;
  std::optional<Report> report_;
  size_t wrong_ = 0;
};

std::vector<Communicator> create_ranks(const Plan& plan) {
  Options options;
  options.device = plan.device.c_str();
  options.timeout = plan.given.timeout;
  options.host_memory = plan.library_on_host ? 1 : 0;
  options.library = plan.given.library.c_str();
  // A tuning table would otherwise send calls past the library that is to be measured.
  if (plan.names_library && !base::environment("ANYCCL_BACKEND") && plan.device != "cpu") options.backend = "vendor";
  int process = 0;
  int processes = 0;
  check(anyccl_launcher_place(&process, &processes, nullptr, nullptr));
  const int own_ranks = plan.given.threads * plan.given.ranks_per_thread;

  std::vector<Communicator> comms;
  if (processes <= 1) {
    for (Communicator& comm : LocalRanks(own_ranks, options)) comms.push_back(std::move(comm));
    return comms;
  }
  std::vector<std::future<Communicator>> futures;
  for (int i = 0; i < own_ranks; ++i) {
    if (own_ranks > 1) {
      options.size = processes * own_ranks;
      options.rank = process * own_ranks + i;
    }
    futures.push_back(std::async(own_ranks > 1 ? std::launch::async : std::launch::deferred,
                                 [options] { return Communicator(options); }));
  }
  for (std::future<Communicator>& future : futures) comms.push_back(future.get());
  return comms;
}

}  // namespace

size_t run_plan(const Plan& plan) {
  std::vector<Communicator> comms = create_ranks(plan);
  if (plan.root >= comms[0].size())
    throw UsageError(base::concat("-r is ", plan.root, ", but there are ", comms[0].size(), " ranks"));
  const auto per_thread = static_cast<size_t>(plan.given.ranks_per_thread);
  std::vector<std::future<size_t>> workers;
  for (size_t first = 0; first < comms.size(); first += per_thread) {
    workers.push_back(std::async(first == 0 ? std::launch::deferred : std::launch::async, [&, first] {
      return Worker(plan, std::span(comms).subspan(first, per_thread)).run();
    }));
  }
  size_t wrong = 0;
  for (std::future<size_t>& worker : workers) wrong = std::max(wrong, worker.get());
  return wrong;
}

}  // namespace anyccl::cli::bench

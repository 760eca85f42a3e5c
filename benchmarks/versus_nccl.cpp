// Times the direct back end beside NCCL 2.30 or later, with ranks that share one NVIDIA GPU. They are threads, or the
// processes of a launcher under scripts/with-mps. Every contender is replayed from a graph, in turn with the others,
// and its result is checked. NCCL's calls are captured through the vendor back end, which adds nothing to their graphs.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <deque>
#include <map>
#include <thread>

#include "base/environment.hpp"
#include "base/shared_library.hpp"
#include "cli/bench/rank.hpp"
#include "harness.hpp"

namespace anyccl::benchmarks {
namespace {

using cli::bench::Case;
using cli::bench::Collective;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr int kBlocksOfAllRanks = 128;

struct Settings {
  int ranks = 2;
  bool launched = false;
  int rounds = 9;
  std::vector<std::string> collectives = {"all_reduce", "all_gather", "reduce_scatter"};
  std::vector<size_t> sizes = {8 * kKiB, 128 * kKiB, kMiB, 4 * kMiB, 16 * kMiB, 64 * kMiB};
  anyccl_dtype dtype = ANYCCL_BF16;
  anyccl_op op = ANYCCL_SUM;
  bool odd = false;
  bool symmetric = false;
  std::vector<std::string> also;
} settings;

class Stopwatch {
 public:
  Stopwatch() {
    const auto driver = base::SharedLibrary::already_loaded("libcuda.so.1");
    int (*create)(void**, unsigned) = nullptr;
    int (*retain_context)(void**, int) = nullptr;
    int (*set_context)(void*) = nullptr;
    if (!driver || !driver->find("cuDevicePrimaryCtxRetain", retain_context) ||
        !driver->find("cuCtxSetCurrent", set_context) || !driver->find("cuEventCreate", create) ||
        !driver->find("cuEventRecord", record_) || !driver->find("cuEventElapsedTime", elapsed_)) {
      throw std::runtime_error("this needs an NVIDIA GPU");
    }
    void* context = nullptr;
    expect_success(retain_context(&context, 0));
    expect_success(set_context(context));
    for (void*& event : events_) expect_success(create(&event, 0));
  }

  // The graph runs twice, and only the second run is timed, because the ranks do not start the first at the same
  // moment.
  double microseconds_of(Graph& graph, Communicator& comm, void* stream) {
    for (void* event : events_) {
      graph.launch(stream);
      expect_success(record_(event, stream));
    }
    comm.wait(stream);
    float milliseconds = 0;
    expect_success(elapsed_(&milliseconds, events_[0], events_[1]));
    return static_cast<double>(milliseconds) * 1000;
  }

 private:
  static void expect_success(int result) {
    if (result != 0) throw std::runtime_error(fmt::format("the driver returned {}", result));
  }

  int (*record_)(void*, void*) = nullptr;
  int (*elapsed_)(float*, void*, void*) = nullptr;
  std::array<void*, 2> events_{};
};

struct Contender {
  std::string name;
  std::deque<cli::bench::Rank> ranks;
};

// Creates the ranks that this process drives.
std::vector<Communicator> create_ranks(const Options& options) {
  std::vector<Communicator> comms;
  if (settings.launched) {
    comms.emplace_back(options);
  } else {
    for (Communicator& comm : LocalRanks(settings.ranks, options)) comms.push_back(std::move(comm));
  }
  return comms;
}

// The ranks' threads share this, and `rank` counts the ranks of this process. NCCL is the first contender, and `direct`
// with its default settings the second.
class Job {
 public:
  Job() {
    const std::string blocks = std::to_string(kBlocksOfAllRanks / settings.ranks);
    setenv("NCCL_MAX_CTAS", blocks.c_str(), 1);
    const std::string tuning = base::environment("ANYCCL_DIRECT_TUNING").value_or("") + ",blocks=" + blocks;
    // Each thread launches all graphs on one stream. These streams come first, so that they get separate hardware
    // queues.
    add("direct", "direct", tuning, &streams_);
    add("NCCL", "vendor", "");
    std::swap(contenders_[0], contenders_[1]);
    for (const std::string& also : settings.also) add(also, "direct", fmt::format("{},{}", tuning, also));
    say(0, fmt::format("# {} ranks with {} blocks each, {}, {} buffers; microseconds a call", settings.ranks, blocks,
                       contenders_[0].ranks[0].comm().description(), settings.symmetric ? "symmetric" : "ordinary"));
  }

  void run(size_t rank) {
    for (Contender& contender : contenders_) {
      if (settings.symmetric) contender.ranks[rank].move_to_heap();
    }
    std::vector<double> all;
    for (const Collective& collective : cli::bench::all_collectives()) {
      if (std::ranges::count(settings.collectives, collective.name) == 0) continue;
      for (size_t fewer = 0; fewer <= (settings.odd ? 1 : 0); ++fewer) {
        for (const size_t bytes : settings.sizes) {
          const size_t parts = collective.wide_in || collective.wide_out ? static_cast<size_t>(settings.ranks) : 1;
          const Case what{
              &collective, settings.dtype, settings.op, 0, bytes / parts / anyccl_dtype_size(settings.dtype) - fewer,
              false};
          const std::vector<double> us = race(rank, what, bytes > 4 * kMiB ? 10 : bytes > kMiB ? 40 : 100);
          std::string line = fmt::format("{:<16} {:>6} KiB{:<5} {:5.2f} ", collective.name, bytes / kKiB,
                                         fewer != 0 ? ", odd" : "", all.emplace_back(us[0] / us[1]));
          for (size_t i = 0; i < us.size(); ++i) line += fmt::format(" {} {:.2f}", contenders_[i].name, us[i]);
          say(rank, line);
        }
      }
    }
    say(rank, fmt::format("=> {} ranks: {:.2f} times as fast as NCCL in the mean, and at least {:.2f}", settings.ranks,
                          geometric_mean(all), std::ranges::min(all)));
  }

 private:
  void add(const std::string& name, const char* backend, const std::string& tuning,
           std::vector<Stream>* streams = nullptr) {
    setenv("ANYCCL_DIRECT_TUNING", tuning.c_str(), 1);
    Options options;
    options.device = "cuda:0";
    options.backend = backend;
    options.timeout = 5;
    Contender& contender = contenders_.emplace_back(Contender{name, {}});
    std::vector<Communicator> comms = create_ranks(options);
    for (Communicator& comm : comms) {
      if (streams != nullptr) streams->push_back(comm.stream());
    }
    for (Communicator& comm : comms) contender.ranks.emplace_back(std::move(comm), std::ranges::max(settings.sizes));
  }

  void say(size_t rank, const std::string& line) const {
    if (hosts_[rank].rank() != 0) return;
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  // Returns, for each contender, the median over the rounds of the slowest rank's time for a call. A rank must not copy
  // or allocate while another's kernel waits for it, so barriers lie between the steps.
  std::vector<double> race(size_t rank, const Case& what, int calls) {
    const cli::bench::Pattern pattern(what.dtype, what.op, settings.ranks, what.count);
    Stopwatch stopwatch;
    std::vector<Graph> graphs;
    graphs.reserve(contenders_.size());
    for (Contender& contender : contenders_) {
      cli::bench::Rank& own = contender.ranks[rank];
      own.prepare(what, pattern);
      hosts_[rank].barrier();
      graphs.push_back(own.comm().capture(own.stream(), [&] {
        for (int i = 0; i < calls; ++i) own.issue();
      }));
    }
    std::vector<std::vector<double>> times(graphs.size());
    for (int round = 0; round < settings.rounds; ++round) {
      for (size_t i = 0; i < graphs.size(); ++i) {
        hosts_[rank].barrier();
        double us = 0;
        try {
          us = stopwatch.microseconds_of(graphs[i], contenders_[i].ranks[rank].comm(), streams_[rank]) / calls;
        } catch (const Error& error) {
          throw std::runtime_error(contenders_[i].name + ": " + error.what());
        }
        check(anyccl_all_reduce(hosts_[rank].get(), &us, &us, 1, ANYCCL_F64, ANYCCL_MAX, nullptr));
        times[i].push_back(us);
      }
    }
    for (Contender& contender : contenders_) {
      if (contender.ranks[rank].count_wrong(pattern) != 0)
        throw std::runtime_error(fmt::format("{} gave a wrong {}", contender.name, what.collective->name));
    }
    std::vector<double> medians(times.size());
    std::ranges::transform(times, medians.begin(), median);
    return medians;
  }

  std::deque<Contender> contenders_;
  std::vector<Stream> streams_;
  std::vector<Communicator> hosts_ = create_ranks({});
};

void run() {
  int launched = 0;
  check(anyccl_launcher_place(nullptr, &launched, nullptr, nullptr));
  settings.launched = launched != 0;
  if (settings.launched) settings.ranks = launched;
  for (const auto& [variable, value] :
       {std::pair{"NCCL_MULTI_RANK_GPU_ENABLE", "1"},
        {"NCCL_NVLS_ENABLE", "0"},
        {"NCCL_RUNTIME_CONNECT", "0"},
        // This would add a branch to each graph, whose hardware queue may be that of another rank.
        {"NCCL_GRAPH_MIXING_SUPPORT", "0"},
        {"NCCL_SOCKET_IFNAME", "lo"},
        {"NCCL_IB_DISABLE", "1"},
        {"NCCL_RAS_ENABLE", "0"},
        {"CUDA_MODULE_LOADING", "EAGER"},
        // MPS has too few hardware queues to give this many to each of eight processes.
        {"CUDA_DEVICE_MAX_CONNECTIONS", settings.launched ? "8" : "32"}}) {
    setenv(variable, value, 0);
  }
  Job job;
  std::vector<std::jthread> threads;
  const size_t driven = settings.launched ? 1 : static_cast<size_t>(settings.ranks);
  threads.reserve(driven);
  for (size_t rank = 0; rank < driven; ++rank) {
    threads.emplace_back([&job, rank] {
      try {
        job.run(rank);
      } catch (const std::exception& error) {
        // The other ranks would wait for this one for ever, so end the whole process.
        std::fprintf(stderr, "versus_nccl: rank %zu: %s\n", rank, error.what());
        std::_Exit(1);
      }
    });
  }
}

}  // namespace
}  // namespace anyccl::benchmarks

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace anyccl::benchmarks;
  std::vector<std::string> names;
  for (const Collective& collective : anyccl::cli::bench::all_collectives()) names.emplace_back(collective.name);
  CLI::App app("The direct back end beside NCCL, with ranks that share one GPU");
  app.add_option("collectives", settings.collectives)->check(CLI::IsMember(names));
  app.add_option("--ranks", settings.ranks, "Threads, unless a launcher has started the ranks")
      ->check(CLI::Range(2, 8));
  app.add_option("--rounds", settings.rounds)->check(CLI::PositiveNumber);
  app.add_option("--sizes", settings.sizes, "The bytes of the larger buffer")->transform(CLI::AsSizeValue(false));
  std::map<std::string, anyccl_dtype> dtypes;
  for (int i = 0; i <= ANYCCL_F8E5M2; ++i) dtypes[anyccl_dtype_name(anyccl_dtype(i))] = anyccl_dtype(i);
  std::map<std::string, anyccl_op> ops;
  for (int i = 0; i <= ANYCCL_AVG; ++i) ops[anyccl_op_name(anyccl_op(i))] = anyccl_op(i);
  app.add_option("--dtype", settings.dtype, "The default is bfloat16")->transform(CLI::CheckedTransformer(dtypes));
  app.add_option("--op", settings.op, "The default is sum")->transform(CLI::CheckedTransformer(ops));
  app.add_flag("--odd", settings.odd, "Also time each size with one element fewer");
  app.add_flag("--symmetric", settings.symmetric, "Use buffers in a symmetric heap, which for NCCL is a window");
  app.add_option("--also", settings.also, "Other values of ANYCCL_DIRECT_TUNING to time");
  CLI11_PARSE(app, argc, argv);
  return run_as_main("versus_nccl", run);
}

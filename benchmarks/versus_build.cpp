// Times the all-reduce of two builds of libanyccl in turn, in the same processes, to show whether a change has cost any
// speed. Run it under a launcher, or with --threads for ranks that share a GPU.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <random>
#include <span>
#include <thread>

#include "anyccl/anyccl.h"
#include "base/shared_library.hpp"
#include "harness.hpp"

namespace anyccl::benchmarks {
namespace {

constexpr double kBatchMicroseconds = 2000;

struct Settings {
  std::string baseline;
  std::string candidate;
  std::string device = "cpu";
  std::string backend = "auto";
  std::vector<size_t> sizes = {8, 32, 4 << 10, 64 << 10, 1 << 20, 64 << 20};
  int threads = 0;
  int communicators = 9;
  int rounds = 15;
} settings;

// clang-format off
#define ANYCCL_FUNCTIONS(X) \
  X(last_error) X(comm_create) X(comm_destroy) X(comm_rank) X(comm_size) X(comm_description) X(all_reduce) X(barrier) \
  X(wait) X(alloc) X(free) X(copy) X(stream_create) X(stream_destroy)
// clang-format on

// One build's functions. This program links neither build, so that each is bound only to itself.
struct Build {
  explicit Build(const std::string& path) {
    std::string error;
    const auto library = base::SharedLibrary::open(path, error);
    if (!library) throw std::runtime_error(path + ": " + error);
#define ANYCCL_FIND(name) \
  if (!library->find("anyccl_" #name, name)) throw std::runtime_error(path + " lacks anyccl_" #name);
    ANYCCL_FUNCTIONS(ANYCCL_FIND)
  }

  void check(anyccl_status status) const {
    if (status != ANYCCL_OK) throw std::runtime_error(last_error());
  }

#define ANYCCL_POINTER(name) decltype(&anyccl_##name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  ANYCCL_FUNCTIONS(ANYCCL_POINTER)
};

// One rank's communicator on one build.
class Rank {
 public:
  Rank(const Build& build, int thread, const std::string& id, const std::string& device, const std::string& backend)
      : build_(build) {
    anyccl_options options = ANYCCL_OPTIONS_INIT;
    options.device = device.c_str();
    options.backend = backend.c_str();
    options.rank = thread;
    options.size = settings.threads;
    options.id = id.c_str();
    build.check(build.comm_create(&options, &comm_));
    build.check(build.stream_create(comm_, &stream_));
  }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() {
    build_.stream_destroy(comm_, stream_);
    build_.comm_destroy(comm_);
  }

  int rank() const { return build_.comm_rank(comm_); }
  int size() const { return build_.comm_size(comm_); }
  const char* description() const { return build_.comm_description(comm_); }

  // On the host this is ordinary memory, as a program's own buffers are.
  std::shared_ptr<void> allocate(size_t bytes) const {
    if (settings.device == "cpu") return std::make_shared<std::byte[]>(bytes);
    void* memory = nullptr;
    build_.check(build_.alloc(comm_, bytes, &memory));
    return {memory, build_.free};
  }
  void copy(void* to, const void* from, size_t bytes) const {
    build_.check(build_.copy(comm_, to, from, bytes, stream_));
    build_.check(build_.wait(comm_, stream_));
  }
  void all_reduce(const void* in, void* out, size_t count, int calls) const {
    for (int i = 0; i < calls; ++i)
      build_.check(build_.all_reduce(comm_, in, out, count, ANYCCL_F32, ANYCCL_SUM, stream_));
    build_.check(build_.wait(comm_, stream_));
  }
  // These two are for a communicator on the host.
  void barrier() const { build_.check(build_.barrier(comm_, nullptr)); }
  double largest(double value) const {
    build_.check(build_.all_reduce(comm_, &value, &value, 1, ANYCCL_F64, ANYCCL_MAX, nullptr));
    return value;
  }

 private:
  const Build& build_;
  anyccl_comm* comm_ = nullptr;
  void* stream_ = nullptr;
};

// Small whole numbers, so that every order of summing gives the same bits.
std::vector<float> random_values(int rank, size_t count) {
  std::minstd_rand random(static_cast<unsigned>(rank) + 1);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 1024);
  return values;
}

struct Times {
  std::array<std::vector<double>, 2> of_build;
  std::vector<double> ratios;
};

class Comparison {
 public:
  Comparison(const std::array<Build, 2>& builds, int thread)
      : builds_(builds), thread_(thread), control_(builds[0], thread, id_for("control"), "cpu", "shm") {}

  void run() {
    const Rank owner(builds_[0], thread_, id_for("buffers"), settings.device, settings.backend);
    const size_t count = std::ranges::max(settings.sizes) / sizeof(float);
    in_ = owner.allocate(count * sizeof(float));
    out_ = owner.allocate(count * sizeof(float));
    owner.copy(in_.get(), random_values(owner.rank(), count).data(), count * sizeof(float));
    sums_.resize(count);
    for (int rank = 0; rank < owner.size(); ++rank)
      std::ranges::transform(sums_, random_values(rank, count), sums_.begin(), std::plus());

    // Where a communicator's memory happens to lie changes its speed by several percent, so each build gets several.
    std::vector<Times> times(settings.sizes.size());
    for (int i = 0; i < settings.communicators; ++i) {
      const Rank baseline(builds_[0], thread_, id_for("baseline"), settings.device, settings.backend);
      const Rank candidate(builds_[1], thread_, id_for("candidate"), settings.device, settings.backend);
      for (size_t size = 0; size < times.size(); ++size)
        measure({&baseline, &candidate}, settings.sizes[size] / sizeof(float), times[size]);
      control_.barrier();
    }
    if (owner.rank() == 0) print(owner, times);
  }

 private:
  static std::string id_for(const char* role) {
    return settings.threads != 0 ? fmt::format("{} {}", getpid(), role) : role;
  }

  // Returns the slowest rank's mean over a batch.
  double microseconds_per_call(const Rank& rank, size_t count, int calls) const {
    control_.barrier();
    return control_.largest(microseconds_of([&] { rank.all_reduce(in_.get(), out_.get(), count, calls); })) / calls;
  }

  void check_result(const Rank& rank, size_t count) const {
    std::vector<float> result(count, -1);
    rank.copy(out_.get(), result.data(), count * sizeof(float));
    microseconds_per_call(rank, count, 1);
    rank.copy(result.data(), out_.get(), count * sizeof(float));
    if (!std::ranges::equal(result, std::span(sums_).first(count))) throw std::runtime_error("wrong result");
  }

  void measure(const std::array<const Rank*, 2>& ranks, size_t count, Times& times) const {
    for (const Rank* rank : ranks) check_result(*rank, count);
    const int trial_calls = count < 1024 ? 100 : 2;
    const int calls = 1 + static_cast<int>(kBatchMicroseconds / microseconds_per_call(*ranks[0], count, trial_calls));
    for (int round = 0; round < settings.rounds; ++round) {
      for (const int turn : {round, round + 1}) {
        const auto build = static_cast<size_t>(turn % 2);
        times.of_build[build].push_back(microseconds_per_call(*ranks[build], count, calls));
      }
      times.ratios.push_back(times.of_build[0].back() / times.of_build[1].back());
    }
  }

  static void print(const Rank& rank, const std::vector<Times>& times) {
    fmt::print("# {} ranks, {}\n# How many times as fast the candidate is (its / the baseline's microseconds)\n",
               rank.size(), rank.description());
    std::vector<double> ratios;
    for (size_t size = 0; size < times.size(); ++size) {
      const auto& [of_build, of_rounds] = times[size];
      fmt::print("{:>10} B {:7.3f}  ({:.3f} / {:.3f})\n", settings.sizes[size], ratios.emplace_back(median(of_rounds)),
                 median(of_build[1]), median(of_build[0]));
    }
    fmt::print("{:>12} {:7.3f}\n", "mean", geometric_mean(ratios));
  }

  const std::array<Build, 2>& builds_;
  int thread_;
  Rank control_;
  std::shared_ptr<void> in_;
  std::shared_ptr<void> out_;
  std::vector<float> sums_;
};

void run() {
  const std::array builds = {Build(settings.baseline), Build(settings.candidate)};
  if (settings.threads == 0) return Comparison(builds, 0).run();
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<size_t>(settings.threads));
  for (int thread = 0; thread < settings.threads; ++thread) {
    threads.emplace_back([&builds, thread] {
      try {
        Comparison(builds, thread).run();
      } catch (const std::exception& error) {
        // The process ends here, since the other ranks would wait for this one.
        std::fprintf(stderr, "versus_build: rank %d: %s\n", thread, error.what());
        std::_Exit(1);
      }
    });
  }
}

}  // namespace
}  // namespace anyccl::benchmarks

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace anyccl::benchmarks;
  CLI::App app("The all-reduce of one build of libanyccl beside that of another");
  app.add_option("baseline", settings.baseline, "The path of one libanyccl.so")->required()->check(CLI::ExistingFile);
  app.add_option("candidate", settings.candidate, "The path of the other")->required()->check(CLI::ExistingFile);
  app.add_option("--device", settings.device);
  app.add_option("--backend", settings.backend);
  app.add_option("--sizes", settings.sizes, "Bytes")->delimiter(',')->check(CLI::Range(size_t{4}, size_t{1} << 32));
  app.add_option("--threads", settings.threads, "Run this many ranks as threads")->check(CLI::Range(1, 256));
  app.add_option("--communicators", settings.communicators, "For each build")->check(CLI::PositiveNumber);
  app.add_option("--rounds", settings.rounds, "On each communicator")->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  return run_as_main("versus_build", run);
}

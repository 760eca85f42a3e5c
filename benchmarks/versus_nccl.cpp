// Times the direct back end beside NCCL 2.30 or later, with ranks as threads that share one NVIDIA GPU. Every contender
// is replayed from a graph, in turn with the others, and its result is checked.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <barrier>
#include <bit>
#include <functional>
#include <thread>

#include "anyccl/anyccl.hpp"
#include "base/environment.hpp"
#include "base/hash.hpp"
#include "base/shared_library.hpp"
#include "harness.hpp"
#include "runtime/backends/vendor/nccl_abi.hpp"

namespace anyccl::benchmarks {
namespace {

using runtime::vendor::NcclCalls;

constexpr size_t kMiB = 1 << 20;
constexpr size_t kLarge = 64 * kMiB;
constexpr int kBlocksOfAllRanks = 64;

struct Settings {
  int ranks = 2;
  int rounds = 9;
  std::vector<size_t> sizes = {1024, 65536, kMiB};
  std::vector<std::string> also;
} settings;

void expect_success(int result) {
  if (result != 0) throw std::runtime_error(fmt::format("NCCL or the driver returned {}", result));
}

struct Libraries {
  NcclCalls nccl;
  int (*create_event)(void**, unsigned) = nullptr;
  int (*record_event)(void*, void*) = nullptr;
  int (*elapsed)(float*, void*, void*) = nullptr;

  Libraries() {
    if (!available("nccl")) throw std::runtime_error(anyccl_last_error());
    const auto library = base::SharedLibrary::already_loaded("libnccl.so.2");
    const auto driver = base::SharedLibrary::already_loaded("libcuda.so.1");
#define ANYCCL_FIND(field, name, result, parameters) library->find(#name, nccl.field);
    ANYCCL_NCCL_REQUIRED_CALLS(ANYCCL_FIND)
    ANYCCL_NCCL_OPTIONAL_CALLS(ANYCCL_FIND)
    ANYCCL_NCCL_WINDOW_CALLS(ANYCCL_FIND)
    driver->find("cuEventCreate", create_event);
    driver->find("cuEventRecord", record_event);
    driver->find("cuEventElapsedTime", elapsed);
    if (nccl.peer_pointer == nullptr) throw std::runtime_error("this needs NCCL 2.30 or later");
  }
};

// The values are small multiples of 1/16, so that the sum over eight ranks is exact in any order, even in bfloat16.
float value_at(int rank, size_t index) {
  return static_cast<float>(static_cast<int>(base::mix(static_cast<uint64_t>(rank), index) % 31) - 15) / 16;
}

std::vector<std::byte> make_values(size_t bytes, anyccl_dtype dtype, const std::function<float(size_t)>& value) {
  const size_t width = anyccl_dtype_size(dtype);
  std::vector<std::byte> data(bytes);
  for (size_t i = 0; i < bytes / width; ++i) {
    const auto bits = std::bit_cast<std::array<std::byte, 4>>(value(i));
    std::copy_n(bits.end() - width, width, &data[i * width]);
  }
  return data;
}

struct Contender {
  std::string name;
  Communicator* comm;
  std::byte* in;
  std::byte* out;
  std::function<void(const Contender&)> call;
};

// The state that the ranks' threads share.
struct Job {
  Libraries libraries;
  runtime::vendor::UniqueId id = {};
  // Values of ANYCCL_DIRECT_TUNING. The first limits the blocks as NCCL's are limited, the second has no limit, and the
  // third also leaves the norm unfused. Those from --also follow.
  std::vector<std::string> tunings;
  std::vector<LocalRanks> comms;
  std::barrier<> barrier{settings.ranks};
  std::vector<double> times = std::vector<double>(static_cast<size_t>(settings.ranks));
};

class Rank {
 public:
  Rank(Job& job, int rank) : job_(job), rank_(rank), stream_(comm(0).stream()) {
    const NcclCalls& nccl = job.libraries.nccl;
    plain_ = comm(0).alloc<std::byte>(2 * kLarge);
    for (void*& event : events_) expect_success(job.libraries.create_event(&event, 0));
    expect_success(nccl.init_rank(&nccl_comm_, settings.ranks, job.id, rank));
    expect_success(nccl.mem_alloc(&window_memory_, 2 * kLarge));
    void* window = nullptr;
    expect_success(
        nccl.window_register(nccl_comm_, window_memory_, 2 * kLarge, &window, runtime::vendor::kSymmetricWindow));
    if (window == nullptr) throw std::runtime_error("NCCL gives no window");
    for (size_t i = 0; i < job.comms.size(); ++i)
      symmetric_.push_back(heaps_.emplace_back(comm(i), 2 * kLarge).alloc<std::byte>(2 * kLarge).data());
  }

  void run() {
    for (const anyccl_dtype dtype : {ANYCCL_F32, ANYCCL_BF16}) {
      std::vector<double> on_any, on_ordinary;
      for (const size_t bytes : settings.sizes) {
        const std::vector<double> us = all_reduce(bytes, dtype, 0);
        on_any.push_back(std::min(us[0], us[1]) / std::min(us[2], us[3]));
        on_ordinary.push_back(std::min(us[0], us[1]) / us[2]);
      }
      say(fmt::format("=> {} ranks, {}: {:.2f} times as fast as NCCL's better mode; {:.2f} on ordinary buffers alone",
                      settings.ranks, anyccl_dtype_name(dtype), geometric_mean(on_any), geometric_mean(on_ordinary)));
      const double floor = copy_floor();
      say(fmt::format("=> {} ranks, {}: 64 MiB takes {:.2f} times the floor of {:.1f} us", settings.ranks,
                      anyccl_dtype_name(dtype), all_reduce(kLarge, dtype, 1)[3] / floor, floor));
    }
    std::vector<double> gains;
    for (const size_t rows : {1U, 4U, 16U}) gains.push_back(norm(rows, 4096));
    say(fmt::format("=> {} ranks: the fused norm is {:.2f} times as fast", settings.ranks, geometric_mean(gains)));
  }

 private:
  Communicator& comm(size_t which) { return job_.comms[which][rank_]; }
  void line_up() { job_.barrier.arrive_and_wait(); }
  void say(const std::string& line) const {
    if (rank_ != 0) return;
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  void upload(std::byte* to, const std::vector<std::byte>& data) {
    comm(0).copy(std::span(to, data.size()), data, stream_);
    comm(0).wait(stream_);
  }
  std::vector<std::byte> download(const std::byte* from, size_t bytes) {
    std::vector<std::byte> data(bytes);
    comm(0).copy(data, std::span(from, bytes), stream_);
    comm(0).wait(stream_);
    return data;
  }

  // Returns the times of NCCL on plain buffers and on a window, then those of anyccl on ordinary and symmetric buffers.
  std::vector<double> all_reduce(size_t bytes, anyccl_dtype dtype, size_t tuning) {
    const size_t count = bytes / anyccl_dtype_size(dtype);
    const auto by_nccl = [&](const Contender& self) {
      expect_success(job_.libraries.nccl.all_reduce(self.in, self.out, count, dtype, ANYCCL_SUM, nccl_comm_, stream_));
    };
    const auto by_us = [&](const Contender& self) {
      check(anyccl_all_reduce(self.comm->get(), self.in, self.out, count, dtype, ANYCCL_SUM, stream_));
    };
    auto* const window = static_cast<std::byte*>(window_memory_);
    std::vector<Contender> contenders = {{"NCCL", &comm(0), plain_.data(), plain_.data() + kLarge, by_nccl},
                                         {"window", &comm(0), window, window + kLarge, by_nccl}};
    for (size_t i = 0; i < job_.comms.size(); ++i) {
      if (i != tuning && i < 3) continue;
      contenders.push_back(
          {i < 3 ? "| direct" : "| " + settings.also[i - 3], &comm(i), plain_.data(), plain_.data() + kLarge, by_us});
      contenders.push_back({"symmetric", &comm(i), symmetric_[i], symmetric_[i] + kLarge, by_us});
    }
    const std::vector<std::byte> input = make_values(bytes, dtype, [&](size_t i) { return value_at(rank_, i); });
    const std::vector<std::byte> sums = make_values(bytes, dtype, [&](size_t i) {
      float sum = 0;
      for (int rank = 0; rank < settings.ranks; ++rank) sum += value_at(rank, i);
      return sum;
    });
    for (const Contender& contender : contenders) {
      upload(contender.in, input);
      upload(contender.out, input);
      run_once(contender);
      if (download(contender.out, bytes) != sums) throw std::runtime_error(contender.name + " gave a wrong result");
    }
    return race(fmt::format("{:>8} {:>9} B", anyccl_dtype_name(dtype), bytes), contenders, bytes > 4 * kMiB ? 10 : 200);
  }

  // Returns how many times as fast the fused kernel is as an all-reduce followed by the norm.
  double norm(size_t rows, size_t columns) {
    const size_t bytes = rows * columns * 2;
    std::byte* const residual = plain_.data() + 8 * kMiB;
    std::byte* const weight = plain_.data() + 16 * kMiB;
    const auto call = [&](const Contender& self) {
      check(anyccl_all_reduce_rms_norm(self.comm->get(), self.in, residual, weight, self.out, rows, columns, 1e-5F,
                                       ANYCCL_BF16, stream_));
    };
    const std::vector<Contender> contenders = {{"fused", &comm(1), plain_.data(), plain_.data() + kLarge, call},
                                               {"unfused", &comm(2), plain_.data(), plain_.data() + kLarge, call}};
    std::vector<std::vector<std::byte>> results;
    for (const Contender& contender : contenders) {
      upload(contender.in, make_values(bytes, ANYCCL_BF16, [&](size_t i) { return value_at(rank_, i); }));
      upload(residual, make_values(bytes, ANYCCL_BF16, [&](size_t i) { return value_at(100, i); }));
      upload(weight, make_values(columns * 2, ANYCCL_BF16, [&](size_t i) { return value_at(101, i); }));
      upload(contender.out, std::vector<std::byte>(bytes, std::byte(results.size())));
      run_once(contender);
      results.push_back(download(contender.out, bytes));
    }
    if (results[0] != results[1]) throw std::runtime_error("the fused and unfused norms differ");
    const std::vector<double> us = race(fmt::format("norm of {:>2} x {}", rows, columns), contenders, 200);
    return us[1] / us[0];
  }

  // Returns the time to read each rank's input once and write its output once, at the rate of one large copy.
  double copy_floor() {
    constexpr size_t kBytes = 1024 * kMiB;
    line_up();
    double floor = 0;
    if (rank_ == 0) {
      const Buffer<std::byte> memory = comm(0).alloc<std::byte>(2 * kBytes);
      const std::span<std::byte> all(memory);
      std::vector<double> times(static_cast<size_t>(settings.rounds));
      for (double& time : times) time = time_of([&] { comm(0).copy(all.first(kBytes), all.last(kBytes), stream_); });
      floor = median(times) * static_cast<double>(kLarge) * settings.ranks / kBytes;
    }
    line_up();
    return floor;
  }

  void run_once(const Contender& contender) {
    line_up();
    contender.call(contender);
    contender.comm->wait(stream_);
    line_up();
  }

  // The work runs twice, and only the second run is timed, because the ranks do not start the first at the same moment.
  double time_of(const std::function<void()>& work) {
    work();
    expect_success(job_.libraries.record_event(events_[0], stream_));
    work();
    expect_success(job_.libraries.record_event(events_[1], stream_));
    comm(0).wait(stream_);
    float milliseconds = 0;
    expect_success(job_.libraries.elapsed(&milliseconds, events_[0], events_[1]));
    return static_cast<double>(milliseconds) * 1000;
  }

  // Returns, for each contender, the median over the rounds of the slowest rank's time for a call.
  std::vector<double> race(std::string line, const std::vector<Contender>& contenders, int calls) {
    std::vector<Graph> graphs;
    graphs.reserve(contenders.size());
    for (const Contender& contender : contenders) {
      graphs.push_back(contender.comm->capture(stream_, [&] {
        for (int i = 0; i < calls; ++i) contender.call(contender);
      }));
    }
    std::vector<std::vector<double>> times(contenders.size());
    for (int round = 0; round < settings.rounds; ++round) {
      for (size_t i = 0; i < contenders.size(); ++i) {
        line_up();
        job_.times[static_cast<size_t>(rank_)] = time_of([&] { graphs[i].launch(stream_); }) / calls;
        line_up();
        times[i].push_back(std::ranges::max(job_.times));
      }
    }
    std::vector<double> medians;
    for (size_t i = 0; i < contenders.size(); ++i)
      line += fmt::format("  {} {:.2f}", contenders[i].name, medians.emplace_back(median(times[i])));
    say(line);
    return medians;
  }

  Job& job_;
  int rank_;
  Stream stream_;
  std::array<void*, 2> events_{};
  Buffer<std::byte> plain_;
  void* nccl_comm_ = nullptr;
  void* window_memory_ = nullptr;
  std::vector<SymmetricHeap> heaps_;
  std::vector<std::byte*> symmetric_;
};

void run() {
  const std::string blocks = std::to_string(kBlocksOfAllRanks / settings.ranks);
  for (const auto& [variable, value] : {std::pair{"NCCL_MULTI_RANK_GPU_ENABLE", "1"},
                                        {"NCCL_NVLS_ENABLE", "0"},
                                        {"NCCL_RUNTIME_CONNECT", "0"},
                                        {"NCCL_MAX_CTAS", blocks.c_str()},
                                        {"NCCL_SOCKET_IFNAME", "lo"},
                                        {"NCCL_IB_DISABLE", "1"},
                                        {"NCCL_RAS_ENABLE", "0"},
                                        {"CUDA_MODULE_LOADING", "EAGER"},
                                        {"CUDA_DEVICE_MAX_CONNECTIONS", "32"}}) {
    setenv(variable, value, 1);
  }
  Job job;
  expect_success(job.libraries.nccl.get_unique_id(&job.id));
  job.tunings = {"blocks=" + blocks, "blocks=256", "blocks=256,fused_rows=0"};
  for (const std::string& tuning : settings.also) job.tunings.push_back(job.tunings[0] + "," + tuning);
  const std::string common = base::environment("ANYCCL_DIRECT_TUNING").value_or("");
  for (const std::string& tuning : job.tunings) {
    setenv("ANYCCL_DIRECT_TUNING", fmt::format("{},{}", common, tuning).c_str(), 1);
    Options options;
    options.device = "cuda:0";
    options.backend = "direct";
    options.timeout = 60;
    job.comms.emplace_back(settings.ranks, options);
  }
  int version = 0;
  expect_success(job.libraries.nccl.get_version(&version));
  fmt::print("# {} ranks, {}, NCCL {}, {} blocks each below 64 MiB; microseconds a call\n", settings.ranks,
             job.comms[0][0].description(), version, blocks);

  std::vector<std::jthread> threads;
  threads.reserve(static_cast<size_t>(settings.ranks));
  for (int rank = 0; rank < settings.ranks; ++rank) {
    threads.emplace_back([&job, rank] {
      try {
        Rank(job, rank).run();
      } catch (const std::exception& error) {
        // The other ranks would wait for this one for ever, so end the whole process.
        std::fprintf(stderr, "versus_nccl: rank %d: %s\n", rank, error.what());
        std::_Exit(1);
      }
    });
  }
}

}  // namespace
}  // namespace anyccl::benchmarks

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace anyccl::benchmarks;
  CLI::App app("The direct back end beside NCCL, with ranks that share one GPU");
  app.add_option("--ranks", settings.ranks)->check(CLI::Range(2, 8));
  app.add_option("--rounds", settings.rounds)->check(CLI::PositiveNumber);
  app.add_option("--sizes", settings.sizes, "Bytes, for the geometric mean")->check(CLI::Range(size_t{16}, kLarge));
  app.add_option("--also", settings.also, "Other values of ANYCCL_DIRECT_TUNING to time");
  CLI11_PARSE(app, argc, argv);
  return run_as_main("versus_nccl", run);
}

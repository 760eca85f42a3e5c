// Times anyccl and MPI in turn, in the same processes, and prints how many times as fast anyccl is. Run it under
// mpirun; docs/performance.md describes the method.
#include <fmt/format.h>
#include <mpi.h>

#include <CLI/CLI.hpp>
#include <cstring>
#include <fstream>
#include <map>

#include "anyccl/anyccl.hpp"
#include "cli/bench/pattern.hpp"
#include "cli/json_output.hpp"
#include "harness.hpp"
#include "line_transfer.hpp"

namespace anyccl::benchmarks {
namespace {

enum class Kind { all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, broadcast_one_root };

struct Settings {
  std::vector<std::string> collectives = {"all_reduce"};
  std::vector<size_t> sizes = {12, 4'000, 68'000, 1'000'000, 8'000'000, 60'000'000};
  int rounds = 21;
  bool alloc = false;
  bool model = false;
  std::string record;
};

// A matrix product with 2 MiB of weights, which displaces what a call has left in the core's caches.
void run_layer() {
  constexpr size_t kWidth = 1024;
  static const std::vector<float> weights(512 * kWidth, 0.5F);
  static std::array<volatile float, kWidth> result;
  std::array<float, kWidth> sums{};
  for (size_t row = 0; row < weights.size(); row += kWidth) {
    const float input = result[0] > 0 ? 1.0F : 0.5F;
    for (size_t column = 0; column < kWidth; ++column) sums[column] += input * weights[row + column];
  }
  std::ranges::copy(sums, result.begin());
}

// One library's calls and buffers for one collective and size. `bytes` is the size of the larger buffer. It is rounded
// to a whole number of elements for each peer.
class Contender {
 public:
  Contender(Communicator& comm, bool is_anyccl, Kind kind, size_t bytes, const Settings& settings)
      : comm_(comm),
        is_anyccl_(is_anyccl),
        kind_(kind),
        model_(settings.model),
        ranks_(static_cast<size_t>(comm.size())) {
    const size_t in_blocks = kind == Kind::reduce_scatter || kind == Kind::all_to_all ? ranks_ : 1;
    const size_t out_blocks = kind == Kind::all_gather || kind == Kind::all_to_all ? ranks_ : 1;
    count_ = std::max<size_t>(bytes / sizeof(float) / std::max(in_blocks, out_blocks), 1);
    in_ = allocate(count_ * in_blocks, is_anyccl && settings.alloc);
    out_ = allocate(count_ * out_blocks, is_anyccl && settings.alloc);
    refill(0);
  }

  // Returns the slowest rank's mean time over a batch of that many calls.
  double microseconds_per_call(int calls) {
    // This call is not timed. It brings the buffers back into the cache after the other library's turn.
    call(0);
    MPI_Barrier(MPI_COMM_WORLD);
    comm_.barrier();
    double time = model_ ? time_between_layers(calls) : microseconds_of([&] {
      for (int i = 0; i < calls; ++i) call(i);
    });
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return time / calls;
  }

  // What each rank has to take from other cores, whatever the algorithm. All-reduce's bound is that of a ring.
  size_t bytes_from_peers() const {
    const size_t bytes = count_ * sizeof(float);
    if (kind_ == Kind::broadcast || kind_ == Kind::broadcast_one_root) return bytes;
    return kind_ == Kind::all_reduce ? 2 * bytes * (ranks_ - 1) / ranks_ : bytes * (ranks_ - 1);
  }

  bool gives_right_results() {
    const cli::bench::Pattern pattern = refill(1);
    call(0);
    const size_t own = count_ * static_cast<size_t>(comm_.rank());
    size_t wrong = 0;
    if (kind_ == Kind::all_reduce || kind_ == Kind::reduce_scatter) {
      wrong = pattern.count_wrong_reductions(std::as_bytes(out_), kind_ == Kind::all_reduce ? 0 : own);
    } else if (kind_ == Kind::all_gather || kind_ == Kind::all_to_all) {
      for (size_t peer = 0; peer < ranks_; ++peer) {
        wrong += pattern.count_wrong_copies(std::as_bytes(out_.subspan(peer * count_, count_)), static_cast<int>(peer),
                                            kind_ == Kind::all_gather ? 0 : own);
      }
    } else {
      wrong = pattern.count_wrong_copies(std::as_bytes(in_), 0, 0);
    }
    return wrong == 0;
  }

 private:
  std::span<float> allocate(size_t count, bool from_anyccl) {
    if (from_anyccl) return shared_.emplace_back(comm_.alloc<float>(count));
    return ordinary_.emplace_back(count);
  }

  cli::bench::Pattern refill(uint64_t seed) {
    const cli::bench::Pattern pattern(ANYCCL_F32, ANYCCL_SUM, comm_.size(), seed);
    pattern.fill(std::as_writable_bytes(in_), comm_.rank(), 0);
    std::memset(out_.data(), 0xff, out_.size_bytes());
    return pattern;
  }

  double time_between_layers(int calls) {
    double time = 0;
    for (int i = 0; i < calls; ++i) {
      run_layer();
      for (size_t at = 0; at < in_.size(); at += 16) *static_cast<volatile float*>(&in_[at]) = in_[at];
      is_anyccl_ ? comm_.barrier() : static_cast<void>(MPI_Barrier(MPI_COMM_WORLD));
      time += microseconds_of([&] { call(i); });
    }
    return time;
  }

  void call(int iteration) {
    const int root = kind_ == Kind::broadcast ? iteration % comm_.size() : 0;
    is_anyccl_ ? call_anyccl(root) : call_mpi(root);
  }

  void call_anyccl(int root) {
    anyccl_comm* const comm = comm_.get();
    float* const in = in_.data();
    float* const out = out_.data();
    switch (kind_) {
      case Kind::all_reduce:
        return check(anyccl_all_reduce(comm, in, out, count_, ANYCCL_F32, ANYCCL_SUM, nullptr));
      case Kind::all_gather:
        return check(anyccl_all_gather(comm, in, out, count_, ANYCCL_F32, nullptr));
      case Kind::reduce_scatter:
        return check(anyccl_reduce_scatter(comm, in, out, count_, ANYCCL_F32, ANYCCL_SUM, nullptr));
      case Kind::all_to_all:
        return check(anyccl_all_to_all(comm, in, out, count_, ANYCCL_F32, nullptr));
      default:
        return check(anyccl_broadcast(comm, in, in, count_, ANYCCL_F32, root, nullptr));
    }
  }

  void call_mpi(int root) {
    const int count = static_cast<int>(count_);
    float* const in = in_.data();
    float* const out = out_.data();
    switch (kind_) {
      case Kind::all_reduce:
        MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
      case Kind::all_gather:
        MPI_Allgather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, MPI_COMM_WORLD);
        break;
      case Kind::reduce_scatter:
        MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
      case Kind::all_to_all:
        MPI_Alltoall(in, count, MPI_FLOAT, out, count, MPI_FLOAT, MPI_COMM_WORLD);
        break;
      default:
        MPI_Bcast(in, count, MPI_FLOAT, root, MPI_COMM_WORLD);
    }
  }

  Communicator& comm_;
  bool is_anyccl_;
  Kind kind_;
  bool model_;
  size_t ranks_;
  size_t count_;
  std::vector<Buffer<float>> shared_;
  std::vector<std::vector<float>> ordinary_;
  std::span<float> in_;
  std::span<float> out_;
};

struct Outcome {
  double ours;
  double theirs;
  double ratio;
  double floor;
};

Outcome compare(Communicator& comm, LineTransfer& lines, Kind kind, size_t bytes, const Settings& settings) {
  std::array<Contender, 2> contenders = {Contender(comm, true, kind, bytes, settings),
                                         Contender(comm, false, kind, bytes, settings)};
  constexpr double kBatchMicroseconds = 2000;
  std::array<int, 2> calls = {1, 1};
  for (size_t who = 0; who < 2; ++who) {
    for (int attempt = 0; attempt < (bytes > 10'000'000 ? 1 : 3); ++attempt) {
      calls[who] = std::clamp(static_cast<int>(kBatchMicroseconds / contenders[who].microseconds_per_call(calls[who])),
                              1, settings.model ? 8 : 20000);
    }
  }
  std::vector<double> floors;
  std::array<std::vector<double>, 2> times;
  std::vector<double> ratios;
  for (size_t round = 0; round < static_cast<size_t>(settings.rounds); ++round) {
    for (const size_t who : {round % 2, 1 - round % 2})
      times[who].push_back(contenders[who].microseconds_per_call(calls[who]));
    ratios.push_back(times[1].back() / times[0].back());
    floors.push_back(lines.microseconds_per_byte() * static_cast<double>(contenders[0].bytes_from_peers()));
  }
  if (!contenders[0].gives_right_results()) throw std::runtime_error("anyccl gave a wrong result");
  if (!contenders[1].gives_right_results()) throw std::runtime_error("MPI gave a wrong result");
  return {median(times[0]), median(times[1]), median(ratios), median(floors)};
}

std::string library_name() {
#ifdef OPEN_MPI
  return fmt::format("Open MPI {}.{}", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION);
#elif defined(I_MPI_VERSION)
  return "Intel MPI " I_MPI_VERSION;
#else
  return "MPICH " MPICH_VERSION;
#endif
}

int run(int argc, char** argv) {
  const std::map<std::string, Kind> kinds = {
      {"all_reduce", Kind::all_reduce},         {"all_gather", Kind::all_gather},
      {"reduce_scatter", Kind::reduce_scatter}, {"all_to_all", Kind::all_to_all},
      {"broadcast", Kind::broadcast},           {"broadcast_one_root", Kind::broadcast_one_root}};
  Settings settings;
  CLI::App app("Times anyccl beside MPI. Run it under mpirun.");
  app.add_option("collectives", settings.collectives)->check(CLI::IsMember(kinds));
  app.add_option("--sizes", settings.sizes, "Bytes of the larger buffer")
      ->delimiter(',')
      ->transform(CLI::AsSizeValue(false));
  app.add_option("--rounds", settings.rounds)->check(CLI::PositiveNumber);
  app.add_flag("--alloc", settings.alloc, "Give anyccl buffers from anyccl_alloc");
  app.add_flag("--model", settings.model, "Before each call, run a matrix product and write the input");
  app.add_option("--record", settings.record, "Add the results to this file, for fastest_peer");
  CLI11_PARSE(app, argc, argv);

  Communicator comm;
  LineTransfer lines;
  const bool reports = comm.rank() == 0;
  std::ofstream record;
  if (reports && !settings.record.empty()) {
    record.exceptions(std::ios::failbit);
    record.open(settings.record, std::ios::app);
  }
  if (reports) {
    fmt::print("How many times as fast as {} anyccl is, on {} ranks{} (microseconds of anyccl / MPI / the floor)\n",
               library_name(), comm.size(), settings.model ? ", between a model's layers" : "");
  }
  for (const std::string& name : settings.collectives) {
    std::string line = fmt::format("{:<19}", name);
    std::vector<double> ratios;
    for (const size_t bytes : settings.sizes) {
      const auto [ours, theirs, ratio, floor] = compare(comm, lines, kinds.at(name), bytes, settings);
      ratios.push_back(ratio);
      line += fmt::format(" | {} B {:.2f}x ({:.4g}/{:.4g}/{:.3g})", bytes, ratio, ours, theirs, floor);
      if (!record.is_open()) continue;
      const cli::Json row = {{"peer", library_name()}, {"ranks", comm.size()}, {"collective", name},
                             {"bytes", bytes},         {"anyccl_us", ours},    {"ratio", ratio}};
      record << row.dump() << '\n';
    }
    if (reports) fmt::print("{} | geometric mean {:.2f}x\n", line, geometric_mean(ratios));
    std::fflush(stdout);
  }
  return 0;
}

}  // namespace
}  // namespace anyccl::benchmarks

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    const int code = anyccl::benchmarks::run(argc, argv);
    MPI_Finalize();
    return code;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "versus_mpi: %s\n", error.what());
    return MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

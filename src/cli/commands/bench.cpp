#include <filesystem>
#include <memory>

#include "anyccl/anyccl.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/bench/runner.hpp"
#include "cli/bench/versus.hpp"
#include "cli/commands/commands.hpp"
#include "cli/job/job.hpp"

namespace anyccl::cli {
namespace {

int run_bench(const bench::Arguments& given, const Invocation& invocation) {
  const bench::Plan plan = bench::make_plan(given);
  int process = 0;
  int launched = 0;
  check(anyccl_launcher_place(&process, &launched, nullptr, nullptr));
  if (launched != 0 && given.ranks != 0 && given.ranks != launched) {
    throw UsageError(base::concat("--ranks is ", given.ranks, ", but the launcher has started ", launched));
  }
  if (process == 0) {
    base::expect_writable(given.json_file);
    base::expect_writable(given.plot_file);
  }
  if (!given.versus.empty()) {
    if (launched != 0) throw UsageError("--versus starts its own ranks, so it cannot run under a launcher");
    return bench::compare_libraries(given, invocation.arguments);
  }
  const bool wants_a_peer = plan.device == "cpu" && given.threads * given.ranks_per_thread == 1;
  const int processes = given.ranks != 0 ? given.ranks : 1 + static_cast<int>(wants_a_peer);
  if (launched == 0 && processes > 1) {
    Job job{.ranks = processes, .program = invocation.arguments, .names_failed_rank = false};
    job.program[0] = std::filesystem::read_symlink("/proc/self/exe");
    return run_job(job);
  }
  const size_t wrong = bench::run_plan(plan);
  if (wrong != 0 && process == 0) throw std::runtime_error(base::concat(wrong, " elements of the results are wrong"));
  return wrong == 0 ? kSuccess : kFailure;
}

}  // namespace

Command bench_command() {
  const auto given = std::make_shared<bench::Arguments>();
  return {
      .name = "bench",
      .summary = "Time a collective and check its results, with the flags and columns of nccl-tests",
      .example = "anyccl bench all_reduce --ranks 4 -b 8 -e 64M -f 4 --plot all_reduce.svg",
      .flags =
          {
              {"collective", "NAME",
               "all_reduce, all_gather, reduce_scatter, broadcast, reduce, gather, scatter, all_to_all, sendrecv, "
               "all_gather_v, all_to_all_v, reduce_scatter_v, barrier, or all",
               &given->collective, true},
              {"--ranks", "N", "Processes to start, unless a launcher has (2 on the CPU, 1 on GPUs)", &given->ranks},
              {"--device", "NAME", "cpu, gpu, cuda[:N] or hip[:N] (gpu if a library is named, else cpu)",
               &given->device},
              {"--library", "PATH", "The NCCL or RCCL to measure", &given->library},
              {"--versus", "PATH", "Measure this library in turn with --library, and compare", &given->versus},
              {"--max-slowdown", "PERCENT", "With --versus: exit 1 if --library is surely slower by more (5)",
               &given->max_slowdown},
              {"--rounds", "N", "With --versus: runs of each library (12, and up to 48 while in doubt)",
               &given->rounds},
              {"--memory", "KIND", "device; or host, which drives a named library with no GPU", &given->memory},
              {"-b,--minbytes", "SIZE", "First size (32M)", &given->min_bytes},
              {"-e,--maxbytes", "SIZE", "Last size (32M)", &given->max_bytes},
              {"-i,--stepbytes", "SIZE", "Step between sizes (1M)", &given->step_bytes},
              {"-f,--stepfactor", "N", "Factor between sizes, in place of -i", &given->step_factor},
              {"-n,--iters", "N", "Timed iterations (20)", &given->iterations},
              {"-w,--warmup_iters", "N", "Iterations before those (1)", &given->warm_ups},
              {"-m,--agg_iters", "N", "Calls in each iteration's group (1)", &given->calls_per_group},
              {"-N,--run_cycles", "N", "Times to go through the sizes; 0 for ever (1)", &given->cycles},
              {"-t,--nthreads", "N", "Threads in each process (1)", &given->threads},
              {"-g,--ngpus", "N", "Ranks that each thread drives (1)", &given->ranks_per_thread},
              {"-o,--op", "NAME", "sum, prod, max, min, avg, or all (sum)", &given->op},
              {"-d,--datatype", "NAME",
               "int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16, f8e4m3, f8e5m2, or all "
               "(float)",
               &given->dtype},
              {"-r,--root", "RANK", "Root, or all (0)", &given->root},
              {"-c,--check", "N", "Checked iterations (1)", &given->checks},
              {"-a,--average", "N", "Time of 0: rank 0, 1: the mean, 2: the fastest, 3: the slowest (1)",
               &given->average},
              {"-z,--blocking", "N", "1: wait after each iteration (0)", &given->blocking},
              {"-G,--cudagraph", "N", "Capture the iterations in a graph, and launch it N times (0)",
               &given->graph_launches},
              {"-R,--local_register", "N", "1 or 2: host buffers from anyccl_alloc, as GPU buffers always are (0)",
               &given->registration},
              {"-p,--parallel_init", "N", "Accepted; ranks always start in parallel", &given->parallel_init},
              {"-T,--timeout", "SECONDS", "Deadline of each call (ANYCCL_TIMEOUT, or 600)", &given->timeout},
              {"-J,--output_file", "FILE", "Also write JSON to this file", &given->json_file},
              {"--json", "", "Print JSON in place of the table", &given->json},
              {"--plot", "FILE.svg", "Draw time and bus bandwidth", &given->plot_file},
          },
      .run = [given](const Invocation& invocation) { return run_bench(*given, invocation); },
  };
}

}  // namespace anyccl::cli

#include "cli/doctor/tester.hpp"

#include <fmt/core.h>

#include <exception>
#include <future>
#include <span>
#include <utility>

#include "base/clock.hpp"
#include "cli/bench/pattern.hpp"

namespace anyccl::cli::doctor {
namespace {

constexpr int kMostProblemsOfRank = 10;

std::string describe_call(const bench::Case& what, bool from_graph) {
  const bench::Collective& collective = *what.collective;
  return fmt::format("{}(count={}, dtype={}{}{}){}{}", collective.name, what.count, anyccl_dtype_name(what.dtype),
                     collective.reduces ? fmt::format(", op={}", anyccl_op_name(what.op)) : "",
                     collective.rooted ? fmt::format(", root={}", what.root) : "", what.in_place ? " in place" : "",
                     from_graph ? " from a graph" : "");
}

void report_problem(const std::string& subject, int rank, const std::string& text) {
  write_record("problem", Json::array({subject, rank, text}));
}

}  // namespace

Tester::Tester(const Task& task, int rank, const std::vector<int>& gpu_of_rank, std::string subject)
    : task_(task),
      rank_(rank),
      size_(static_cast<int>(gpu_of_rank.size())),
      device_(fmt::format("{}:{}", task.device, gpu_of_rank.at(static_cast<size_t>(rank)))),
      subject_(std::move(subject)),
      host_(create("cpu", "shm")) {}

Communicator Tester::create(const char* device, const char* backend) const {
  const std::string id = fmt::format("{} {} {}", task_.id, subject_, backend);
  Options options;
  options.device = device;
  options.backend = backend;
  options.rank = rank_;
  options.size = size_;
  options.id = id.c_str();
  options.timeout = kSecondsToCreate * task_.deadline_factor;
  return Communicator(options);
}

Communicator Tester::connect() {
  doing("creating the communicator");
  Communicator comm = create(device_.c_str(), task_.backend.c_str());
  comm.set_timeout(kSecondsForCall * task_.deadline_factor);
  host_.barrier();
  return comm;
}

bool Tester::on_all(bool condition) { return largest(condition ? 0 : 1) == 0; }

double Tester::largest(double value) {
  host_.all_reduce(std::span(&value, 1), ANYCCL_MAX);
  return value;
}

void Tester::in_step(Communicator& comm, void* stream, const std::function<void()>& launch) {
  host_.barrier();
  launch();
  comm.wait(stream);
  host_.barrier();
}

void Tester::check_call(bench::Rank& buffers, const bench::Case& what, const Graph* graph) {
  const std::string call = describe_call(what, graph != nullptr);
  doing(call);
  const bench::Pattern pattern(what.dtype, what.op, buffers.comm().size(), ++calls_);
  buffers.prepare(what, pattern);
  in_step(buffers.comm(), buffers.stream(),
          [&] { graph != nullptr ? graph->launch(buffers.stream()) : buffers.issue(); });
  if (const size_t wrong = buffers.count_wrong(pattern); wrong != 0)
    problem(fmt::format("wrong result on {}: {} element{} of {}", device_, wrong, wrong == 1 ? "" : "s", call));
}

void Tester::doing(const std::string& activity) const {
  if (rank_ == 0) write_record("doing", subject_ + activity);
}

void Tester::problem(const std::string& text) {
  if (++problems_ <= kMostProblemsOfRank) report_problem(subject_, rank_, text);
}

void Tester::results(const Json& values) const {
  if (rank_ == 0) write_record("results", values);
}

bool run_rank(const Task& task, int rank, const std::vector<int>& gpu_of_rank, const std::string& subject,
              const Check& check) {
  try {
    Tester tester(task, rank, gpu_of_rank, subject);
    check(tester);
    return true;
  } catch (const std::exception& error) {
    report_problem(subject, rank, error.what());
    return false;
  }
}

bool run_threads(const Task& task, const std::vector<int>& gpu_of_rank, const std::string& subject,
                 const Check& check) {
  std::vector<std::future<bool>> ranks;
  ranks.reserve(gpu_of_rank.size());
  for (int rank = 0; std::cmp_less(rank, gpu_of_rank.size()); ++rank) {
    ranks.push_back(
        std::async(std::launch::async, [&, rank] { return run_rank(task, rank, gpu_of_rank, subject, check); }));
  }
  bool all_finished = true;
  for (std::future<bool>& rank : ranks) all_finished &= rank.get();
  return all_finished;
}

double seconds_now() { return base::to_seconds(base::Clock::now().time_since_epoch()); }

}  // namespace anyccl::cli::doctor

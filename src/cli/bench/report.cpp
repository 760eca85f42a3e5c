#include "cli/bench/report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/json_output.hpp"
#include "cli/plot.hpp"

namespace anyccl::cli::bench {
namespace {

const char* op_label(const Case& what) { return what.collective->reduces ? anyccl_op_name(what.op) : "none"; }
int root_label(const Case& what) { return what.collective->rooted ? what.root : -1; }

std::string columns(const CaseResult& result) {
  const int decimals = static_cast<int>(result.time_us < 10000) + static_cast<int>(result.time_us < 100);
  return fmt::format("  {:7.{}f}  {:6.2f}  {:6.2f}  {:>5}", result.time_us, decimals, result.algbw, result.busbw,
                     result.wrong ? std::to_string(*result.wrong) : "N/A");
}

template <size_t N>
std::string text_of(const std::array<char, N>& field) {
  return base::printable({field.data(), strnlen(field.data(), N)});
}

Plot plot_of(const std::vector<CaseResult>& results, const std::string& title) {
  Plot plot{title, "Size", {{"Time (microseconds)", true, {}}, {"Bus bandwidth (GB/s)", false, {}}}};
  for (const CaseResult& result : results) {
    const Case& what = result.what;
    const std::string name = fmt::format("{} {}{}{}{}", what.collective->name, dtype_label(what.dtype),
                                         what.collective->reduces ? fmt::format(" {}", op_label(what)) : "",
                                         what.collective->rooted ? fmt::format(" root {}", what.root) : "",
                                         what.in_place ? ", in place" : "");
    plot.panels[0].add(name, static_cast<double>(result.bytes), result.time_us);
    plot.panels[1].add(name, static_cast<double>(result.bytes), result.busbw);
  }
  return plot;
}

}  // namespace

Report::Report(const Plan& plan, const Communicator& comm, const std::vector<RankInfo>& ranks)
    : plan_(plan), backend_(comm.backend()), description_(comm.description()), ranks_(comm.size()) {
  const Arguments& given = plan.given;
  const bool by_factor = given.step_factor > 1;
  print(fmt::format("# anyccl {}, back end {}: {}\n", anyccl_version(), backend_, base::printable(description_)));
  print(
      fmt::format("# nThread {} nGpus {} minBytes {} maxBytes {} step: {}({}) warmup iters: {} iters: {} agg iters: {} "
                  "validation: {} graph: {}\n#\n# Using devices\n",
                  given.threads, given.ranks_per_thread, plan.sizes.front(), plan.sizes.back(),
                  by_factor ? static_cast<size_t>(given.step_factor) : plan.step_bytes, by_factor ? "factor" : "bytes",
                  given.warm_ups, given.iterations, given.calls_per_group, given.checks, given.graph_launches));
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    print(fmt::format("#  Rank {:2} Group  0 Pid {:6} on {:>10} device {}\n", rank, ranks[rank].pid,
                      text_of(ranks[rank].host), text_of(ranks[rank].device)));
  }
}

void Report::print(const std::string& text) const {
  if (plan_.given.json) return;
  fmt::print("{}", text);
  std::fflush(stdout);
}

void Report::begin_table(const Collective& collective) {
  table_start_ = results_.size();
  constexpr const char* kHeading =
      "# {:>10}  {:>12}  {:>8}  {:>6}  {:>6}  {:>7}  {:>6}  {:>6} {:>6}  {:>7}  {:>6}  {:>6} {:>6}\n";
  print(fmt::format("#\n# Collective test starting: {}\n#\n#{:>74}{:>31}\n", collective.name, "out-of-place",
                    "in-place"));
  print(fmt::format(kHeading, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "time",
                    "algbw", "busbw", "#wrong"));
  print(fmt::format(kHeading, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(GB/s)",
                    "(GB/s)", ""));
}

void Report::add_row(const CaseResult& out_of_place, const CaseResult& in_place) {
  const Case& what = out_of_place.what;
  print(fmt::format("{:12}  {:12}  {:>8}  {:>6}  {:6}{}{}\n", out_of_place.bytes, what.count, dtype_label(what.dtype),
                    op_label(what), root_label(what), columns(out_of_place), columns(in_place)));
  results_.push_back(out_of_place);
  if (in_place.what.in_place) results_.push_back(in_place);
}

void Report::skip(const std::string& reason) {
  skipped_.push_back(reason);
  print("# Skipped: " + base::printable(reason) + "\n");
}

void Report::end_table() {
  size_t wrong = 0;
  double busbw = 0;
  for (size_t i = table_start_; i < results_.size(); ++i) {
    wrong += results_[i].wrong.value_or(0);
    busbw += results_[i].busbw / static_cast<double>(results_.size() - table_start_);
  }
  print(fmt::format("# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}\n#\n", wrong,
                    wrong == 0 ? "OK" : "FAILED", busbw));
}

std::string Report::json() const {
  Json rows = Json::array();
  for (const CaseResult& result : results_) {
    rows.push_back({{"collective", result.what.collective->name},
                    {"bytes", result.bytes},
                    {"count", result.what.count},
                    {"dtype", dtype_label(result.what.dtype)},
                    {"op", op_label(result.what)},
                    {"root", root_label(result.what)},
                    {"in_place", result.what.in_place},
                    {"time_us", result.time_us},
                    {"algbw", result.algbw},
                    {"busbw", result.busbw},
                    {"wrong", result.wrong ? Json(*result.wrong) : Json()}});
  }
  const Json all = {
      {"format_version", 1}, {"version", anyccl_version()}, {"backend", backend_}, {"description", description_},
      {"ranks", ranks_},     {"skipped", skipped_},         {"results", rows}};
  return json_text(all);
}

void Report::finish() const {
  const Arguments& given = plan_.given;
  if (given.json) fmt::print("{}", json());
  if (!given.json_file.empty()) base::replace_file(given.json_file, json());
  if (!given.plot_file.empty()) {
    base::replace_file(given.plot_file,
                       render_svg(plot_of(results_, fmt::format("{} ranks, {}", ranks_, description_))));
  }
}

}  // namespace anyccl::cli::bench

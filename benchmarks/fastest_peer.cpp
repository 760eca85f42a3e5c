// Reads what `versus_mpi --record` has written for several MPI libraries, and prints how many times as fast anyccl is
// as the fastest of them at each size. The runs differ in time, so they are compared by their ratios to anyccl.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <fstream>
#include <map>

#include "base/files.hpp"
#include "cli/json_output.hpp"
#include "cli/plot.hpp"
#include "harness.hpp"

namespace anyccl::benchmarks {
namespace {

using Sweep = std::pair<int, std::string>;  // The ranks and the collective.
using RowsBySize = std::map<size_t, cli::Json>;

std::map<Sweep, RowsBySize> read_fastest(const std::string& path) {
  std::map<Sweep, RowsBySize> fastest;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const cli::Json row = cli::Json::parse(line);
    cli::Json& best = fastest[{row.at("ranks"), row.at("collective")}][row.at("bytes")];
    if (best.is_null() || row.at("ratio") < best.at("ratio")) best = row;
  }
  return fastest;
}

void print_ratios(const Sweep& sweep, const RowsBySize& rows) {
  fmt::print("{:>2} ranks {:<19}", sweep.first, sweep.second);
  std::vector<double> ratios;
  for (const auto& [bytes, row] : rows) {
    ratios.push_back(row.at("ratio"));
    fmt::print(" | {} B {:.2f}x ({})", bytes, ratios.back(), row.at("peer").get<std::string>());
  }
  fmt::print(" | geometric mean {:.2f}x\n", geometric_mean(ratios));
}

cli::Plot plot_all_reduce(const std::map<Sweep, RowsBySize>& fastest) {
  cli::Panel lead{"times as fast", false, {}};
  for (const auto& [sweep, rows] : fastest) {
    if (sweep.second != "all_reduce") continue;
    for (const auto& [bytes, row] : rows)
      lead.add(fmt::format("{} ranks", sweep.first), static_cast<double>(bytes), row.at("ratio"));
  }
  return {"Float32 all-reduce beside the fastest MPI at each size", "bytes", {lead}};
}

int run(int argc, char** argv) {
  std::string record;
  std::string plot;
  CLI::App app("Compares anyccl with the fastest MPI at each size.");
  app.add_option("record", record, "The file of versus_mpi --record")->required()->check(CLI::ExistingFile);
  app.add_option("--plot", plot, "Draw the ratios of all-reduce in this SVG file");
  CLI11_PARSE(app, argc, argv);
  const std::map<Sweep, RowsBySize> fastest = read_fastest(record);
  for (const auto& [sweep, rows] : fastest) print_ratios(sweep, rows);
  if (!plot.empty()) base::replace_file(plot, render_svg(plot_all_reduce(fastest)));
  return 0;
}

}  // namespace
}  // namespace anyccl::benchmarks

int main(int argc, char** argv) try {
  return anyccl::benchmarks::run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fastest_peer: %s\n", error.what());
  return 1;
}

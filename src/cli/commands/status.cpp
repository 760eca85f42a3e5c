#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "anyccl/anyccl.h"
#include "base/error.hpp"
#include "base/files.hpp"
#include "cli/commands/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/status/diagnosis.hpp"

namespace anyccl::cli {
namespace {

using namespace status;
using base::printable;

struct StatusArguments {
  std::vector<std::string> dumps;
  int pid = 0;
  int calls = 4;
  bool json = false;
};

Records read_dumps(const std::vector<std::string>& places) {
  constexpr uintmax_t kLargestDump = 64 << 20;
  Records records;
  for (const std::string& place : places) {
    if (!std::filesystem::exists(place)) throw std::runtime_error("there is no folder " + place);
    for (const std::string& path :
         std::filesystem::is_directory(place) ? base::find_paths(place, "anyccl-*.json") : std::vector{place}) {
      // One damaged file must not hide what the others say.
      try {
        if (std::filesystem::file_size(path) > kLargestDump) throw std::runtime_error("it is larger than any dump");
        const std::optional<std::string> text = base::read_file(path);
        if (!text) base::throw_errno("cannot read it");
        add_report(*text, records);
      } catch (const std::exception& error) {
        fmt::print(stderr, "anyccl: skipping {}: {}\n", printable(path), printable(error.what()));
      }
    }
  }
  if (records.empty())
    throw std::runtime_error("no dumps in " + base::join(places, ", ") +
                             "; ranks write them on a fault if ANYCCL_DUMP_DIR is set");
  return records;
}

Records read_live_jobs() {
  const char* report = anyccl_jobs_report();
  if (report == nullptr) throw std::runtime_error(anyccl_last_error());
  Records records;
  add_report(report, records);
  return records;
}

void print_rank(int number, const RankRecord& rank, size_t calls) {
  std::string line = fmt::format("  rank {}: {}", number, rank.state);
  if (rank.pid != 0) line += fmt::format(", pid {} on {}", rank.pid, rank.host);
  if (rank.waiting_seconds) {
    line += fmt::format(", waiting {:.1f} s", *rank.waiting_seconds);
    if (!rank.waiting_for.empty()) line += " for " + base::name_ranks(rank.waiting_for);
  }
  fmt::print("{}\n", printable(line));
  // Always show the oldest unfinished call. It is the one that matters, however many are queued behind it.
  const auto open = static_cast<size_t>(std::ranges::count(rank.calls, "finished", &CallEntry::state));
  for (size_t i = 0; i < rank.calls.size() && calls != 0; ++i) {
    if (i != open && i + calls < rank.calls.size()) continue;
    fmt::print("    #{:<6} {:<9} {}\n", rank.calls[i].number, printable(rank.calls[i].state),
               printable(rank.calls[i].call));
  }
}

void print_communicator(const std::string& id, const CommunicatorRecord& record, const Diagnosis& diagnosis,
                        size_t calls) {
  fmt::print("Communicator {}: {} ranks, {}\n", printable(id), record.size, printable(record.backend));
  for (const auto& [number, rank] : record.ranks) print_rank(number, rank, calls);
  for (const Fault& fault : record.faults) {
    if (fault.message != diagnosis.explanation) fmt::print("  Fault: {}\n", printable(fault.message));
  }
  for (const Json& arrivals : record.arrivals)
    fmt::print("  Arrivals: {}\n", printable(arrivals["explanation"].get<std::string>()));
  fmt::print("  Verdict: {}: {}\n", diagnosis.verdict, printable(diagnosis.explanation));
}

nlohmann::ordered_json as_json(const std::string& id, const CommunicatorRecord& record, const Diagnosis& diagnosis) {
  Json json = {{"id", id},
               {"size", record.size},
               {"backend", record.backend},
               {"verdict", diagnosis.verdict},
               {"culprits", diagnosis.ranks},
               {"explanation", diagnosis.explanation},
               {"faults", Json::array()},
               {"ranks", Json::array()},
               {"arrivals", record.arrivals}};
  for (const Fault& fault : record.faults)
    json["faults"].push_back({{"status", fault.status}, {"message", fault.message}, {"ranks", fault.ranks}});
  for (const auto& [number, rank] : record.ranks) json["ranks"].push_back(rank.json);
  return json;
}

int show_status(const StatusArguments& given) {
  if (given.calls < 0) throw UsageError("--calls must be 0 or more");
  const bool from_dumps = !given.dumps.empty();
  Records records = from_dumps ? read_dumps(given.dumps) : read_live_jobs();
  if (given.pid != 0) {
    std::erase_if(records, [&](const auto& entry) {
      return std::ranges::none_of(entry.second.ranks, [&](const auto& rank) { return rank.second.pid == given.pid; });
    });
    if (records.empty())
      throw std::runtime_error(fmt::format("process {} is no rank of a communicator of this user", given.pid));
  }

  nlohmann::ordered_json communicators = nlohmann::ordered_json::array();
  bool decided = false;
  for (const auto& [id, record] : records) {
    const Diagnosis diagnosis = diagnose(record, from_dumps);
    decided |= diagnosis.verdict != "undecided";
    if (given.json) {
      communicators.push_back(as_json(id, record, diagnosis));
    } else {
      print_communicator(id, record, diagnosis, static_cast<size_t>(given.calls));
    }
  }
  if (given.json) print_json({{"format_version", 1}, {"communicators", communicators}});
  if (!given.json && records.empty()) fmt::print("No process of this user has a communicator.\n");
  return from_dumps && !decided ? kUndecided : kSuccess;
}

}  // namespace

Command status_command() {
  const auto given = std::make_shared<StatusArguments>();
  return {
      .name = "status",
      .summary =
          "Show where each rank of a live job is and who waits for whom, or find the culprit in a dead job's dumps",
      .example = "anyccl status --merge /shared/dumps",
      .flags = {{"--merge", "DIR...", "Read the dumps that ranks wrote to ANYCCL_DUMP_DIR, from all hosts",
                 &given->dumps},
                {"--pid", "PID", "Only the communicators of this process", &given->pid},
                {"--calls", "N", "Recent calls to show for each rank (4)", &given->calls},
                {"--json", "", "Print JSON", &given->json}},
      .run = [given](const Invocation&) { return show_status(*given); },
  };
}

}  // namespace anyccl::cli

// What ranks have recorded, from live jobs or from dumps, merged by communicator.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

namespace anyccl::cli::status {

struct CallEntry {
  uint64_t number;
  std::optional<uint32_t> collective;  // Its index among the rank's collectives, modulo 2^32.
  std::string call;
  std::string state;
};

struct RankRecord {
  std::string state;
  std::string host;
  int pid = 0;
  uint64_t collectives = 0;
  std::vector<int> waiting_for;
  std::optional<double> waiting_seconds;
  std::vector<CallEntry> calls;
  nlohmann::ordered_json json;
};

struct Fault {
  std::string status;
  std::string message;
  std::vector<int> ranks;

  bool operator==(const Fault&) const = default;
};

struct CommunicatorRecord {
  int size = 0;
  std::string backend;
  std::map<int, RankRecord> ranks;
  std::vector<Fault> faults;
  // The ranks that arrive last. Hosts that do not report to each other have an entry each.
  std::vector<nlohmann::ordered_json> arrivals{};
};

// The key is the communicator's id.
using Records = std::map<std::string, CommunicatorRecord>;

// Adds one report or dump. If it throws, `records` is as it was.
void add_report(const std::string& json, Records& records);

}  // namespace anyccl::cli::status

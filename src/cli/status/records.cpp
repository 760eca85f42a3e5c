#include "cli/status/records.hpp"

#include <algorithm>

namespace anyccl::cli::status {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kNewestFormat = 1;
constexpr int kMostRanks = 1 << 20;

RankRecord read_rank(const Json& json, const std::string& host) {
  RankRecord rank;
  rank.state = json.at("state");
  rank.host = host;
  rank.json = json;
  rank.json["host"] = host;
  if (rank.state == "not joined") return rank;
  rank.pid = json.at("pid");
  rank.collectives = json.at("collectives");
  json.at("waiting_for").get_to(rank.waiting_for);
  if (!json.at("waiting_seconds").is_null()) rank.waiting_seconds = json["waiting_seconds"].get<double>();
  for (const Json& call : json.at("calls")) {
    const Json& collective = call.at("collective");
    rank.calls.push_back({call.at("number"),
                          collective.is_null() ? std::nullopt : std::optional(collective.get<uint32_t>()),
                          call.at("call"), call.at("state")});
  }
  return rank;
}

// Returns whether `candidate` is the more useful record of a rank. Each member of a node group dumps the whole group,
// at slightly different times. The earliest view of a rank at its furthest call shows the cause of the fault, while
// later views show survivors that have since exited.
bool tells_more(const RankRecord& candidate, const RankRecord& known) {
  const auto merit = [](const RankRecord& rank) {
    return std::tuple(rank.calls.empty() ? 0 : rank.calls.back().number, rank.state != "not joined",
                      rank.state == "stopped", rank.state == "running", !rank.waiting_for.empty());
  };
  return merit(candidate) > merit(known);
}

}  // namespace

void add_report(const std::string& json, Records& records) {
  const Json report = Json::parse(json);
  if (report.at("format_version") > kNewestFormat) {
    throw std::runtime_error("it has format " + report["format_version"].dump() + ", which needs a newer anyccl");
  }
  std::vector<std::pair<std::string, CommunicatorRecord>> node_groups;
  for (const Json& node_group : report.at("teams")) {
    CommunicatorRecord record{node_group.at("size"), node_group.at("backend"), {}, {}};
    if (record.size < 0 || record.size > kMostRanks)
      throw std::runtime_error("it claims " + std::to_string(record.size) + " ranks");
    for (const Json& rank : node_group.at("ranks"))
      record.ranks[rank.at("rank")] = read_rank(rank, node_group.at("host"));
    if (const Json& fault = node_group.at("fault"); !fault.is_null())
      record.faults.push_back({fault.at("status"), fault.at("message"), fault.at("ranks")});
    if (const Json arrivals = node_group.value("arrivals", Json()); !arrivals.is_null()) {
      record.arrivals.push_back({{"samples", arrivals.at("samples")},
                                 {"ranks", arrivals.at("ranks")},
                                 {"explanation", arrivals.at("explanation").get<std::string>()},
                                 {"host", node_group.at("host")}});
    }
    node_groups.emplace_back(node_group.at("id"), std::move(record));
  }

  for (auto& [id, node_group] : node_groups) {
    CommunicatorRecord& merged = records[id];
    merged.size = std::max(merged.size, node_group.size);
    merged.backend = node_group.backend;
    for (auto& [number, rank] : node_group.ranks) {
      if (!merged.ranks.contains(number) || tells_more(rank, merged.ranks[number]))
        merged.ranks[number] = std::move(rank);
    }
    for (Json& arrivals : node_group.arrivals) {
      const auto repeats = [&](const Json& known) {
        return known["host"] == arrivals["host"] || known["ranks"] == arrivals["ranks"];
      };
      if (std::ranges::none_of(merged.arrivals, repeats)) merged.arrivals.push_back(std::move(arrivals));
    }
    if (!node_group.faults.empty() && std::ranges::count(merged.faults, node_group.faults[0]) == 0)
      merged.faults.push_back(node_group.faults[0]);
  }
}

}  // namespace anyccl::cli::status

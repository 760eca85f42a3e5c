#include "runtime/node/report.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <future>
#include <set>

#include "base/files.hpp"
#include "base/process.hpp"
#include "runtime/node/host_arrivals.hpp"

namespace anyccl::runtime {
namespace {

using PidOf = std::function<std::optional<pid_t>(uint32_t process)>;

constexpr int kFormatVersion = 1;

JsonText report_calls(const CallRecord& record, size_t at_most) {
  const uint64_t finished = record.finished();
  const uint64_t started = record.started();
  std::vector<JsonText> calls;
  for (const RecordedCall& call : record.recent(at_most)) {
    const char* state = call.number <= started ? "started" : "queued";
    calls.push_back(report_call(call, call.number <= finished ? "finished" : state));
  }
  return calls;
}

JsonText report_member(const NodeHeader& header, size_t index, const PidOf& pid_of, size_t calls) {
  const Member& member = members_of(header)[index];
  const Presence presence = member.presence.load();
  if (presence == Presence::absent) return JsonText::object({{"rank", header.ranks[index]}, {"state", "not joined"}});
  const char* state = "left";
  if (presence == Presence::joined) {
    const std::optional<pid_t> pid = pid_of(member.process);
    state = "dead";
    if (pid) state = base::is_stopped(*pid) ? "stopped" : "running";
  }

  std::vector<int> waiting_for;
  for (size_t other = 0; other < header.size; ++other) {
    if ((member.waiting_for[other / 64].load() >> (other % 64) & 1) != 0) waiting_for.push_back(header.ranks[other]);
  }
  if (const int32_t elsewhere = member.waiting_elsewhere.load(); elsewhere != 0) waiting_for.push_back(elsewhere - 1);
  const std::chrono::nanoseconds since(member.waiting_since.load());
  return JsonText::object({
      {"rank", header.ranks[index]},
      {"state", state},
      {"job_rank", member.info.job_rank},
      {"pid", member.pid},
      {"collectives", member.calls.collective_count()},
      {"waiting_for", waiting_for},
      {"waiting_seconds",
       since.count() != 0 ? base::to_seconds(base::Clock::now().time_since_epoch() - since) : JsonText()},
      {"calls", report_calls(member.calls, calls)},
  });
}

JsonText report_arrivals(const LateRanks& late) {
  if (late.ranks().empty()) return {};
  std::vector<JsonText> ranks;
  for (const LateRanks::Entry& entry : late.ranks()) {
    ranks.push_back(JsonText::object({{"rank", entry.rank},
                                      {"slow", entry.is_slow != 0},
                                      {"last", entry.last_per_million / 1e6},
                                      {"cost", entry.cost_per_million / 1e6}}));
  }
  return JsonText::object({{"samples", late.samples}, {"ranks", ranks}, {"explanation", describe(late)}});
}

JsonText report_node(const NodeHeader& header, const PidOf& pid_of) {
  const auto* members = members_of(header);
  // Each rank dumps the calls of all, so dumps grow with the square of the group's size. Large groups keep fewer calls.
  const size_t calls = std::clamp<size_t>(4096 / header.size / header.size, 8, 1024);
  std::vector<JsonText> ranks;
  ranks.reserve(header.size);
  for (size_t index = 0; index < header.size; ++index) ranks.push_back(report_member(header, index, pid_of, calls));
  JsonText fault;
  if (const uint32_t author = header.fault_author.load(); author != 0 && author <= header.size) {
    const Failure failure = read_fault(members[author - 1].fault);
    const char* status = anyccl_status_name(failure.status());
    fault = JsonText::object(
        {{"status", status != nullptr ? status : "unknown"}, {"message", failure.what()}, {"ranks", failure.ranks()}});
  }
  return report_team(header, host_name(), fault, ranks, report_arrivals(late_ranks_of(header)));
}

std::string document(const std::vector<JsonText>& nodes) {
  return JsonText::object({{"format_version", kFormatVersion}, {"teams", nodes}}).str() + "\n";
}

// Returns the extents that a process has mapped of the file with that inode.
std::vector<Extent> mapped_extents(const std::string& process, ino_t inode) {
  std::vector<Extent> extents;
  for (const std::string& line : base::split(base::read_file(process + "/maps").value_or(""), '\n')) {
    if (line.find("/memfd:") == std::string::npos) continue;
    std::istringstream fields(line);
    uint64_t first = 0;
    uint64_t end = 0;
    uint64_t offset = 0;
    ino_t file = 0;
    char dash = 0;
    std::string skipped;
    fields >> std::hex >> first >> dash >> end >> skipped >> offset >> skipped >> std::dec >> file;
    if (file == inode) extents.push_back({offset, end - first});
  }
  return extents;
}

// Maps the node group that lies in the extent, if one does. The extent may also be a buffer, or belong to another
// version of anyccl.
std::unique_ptr<Mapping> map_node(int fd, Extent extent) {
  std::array<uint64_t, 2> start{};
  // This reads through the descriptor, because reading a hole through a mapping would allocate it.
  if (pread(fd, start.data(), sizeof start, static_cast<off_t>(extent.offset)) != sizeof start ||
      start[0] != kNodeMagic)
    return nullptr;
  const uint64_t size = start[1] >> 32;
  if (static_cast<uint32_t>(start[1]) != kProtocolVersion || size > kMaxMembers) return nullptr;
  auto mapping =
      std::make_unique<Mapping>(fd, Extent{extent.offset, sizeof(NodeHeader) + size * sizeof(Member)}, false);
  const auto& header = *reinterpret_cast<const NodeHeader*>(mapping->data());
  return size == 0 || header.size != size || header.creator >= size ? nullptr : std::move(mapping);
}

}  // namespace

JsonText report_call(const RecordedCall& call, const char* state) {
  return JsonText::object({{"number", call.number},
                           {"collective", call.signature.is_point_to_point() ? JsonText() : call.sequence},
                           {"call", describe(call.signature)},
                           {"state", state}});
}

JsonText report_team(const NodeHeader& header, const std::string& host, const JsonText& fault,
                     const std::vector<JsonText>& ranks, const JsonText& arrivals) {
  const PeerInfo& creator = members_of(header)[header.creator].info;
  return JsonText::object({{"id", base::hex(header.id)},
                           {"size", creator.size},
                           {"backend", text_of(creator.backend)},
                           {"host", host},
                           {"fault", fault},
                           {"ranks", ranks},
                           {"arrivals", arrivals}});
}

std::string report_live_nodes(const std::function<std::vector<JsonText>(const NodeHeader&)>& other_hosts) {
  const auto arenas_of = [](const std::string& process) {
    std::vector<std::pair<std::string, ino_t>> arenas;
    for (const std::string& link : base::find_paths(process + "/fd", "*")) {
      std::error_code ignored;
      struct stat file = {};
      if (std::filesystem::read_symlink(link, ignored) == base::concat("/memfd:", kArenaName, " (deleted)") &&
          stat(link.c_str(), &file) == 0 && file.st_uid == geteuid()) {
        arenas.emplace_back(link, file.st_ino);
      }
    }
    return arenas;
  };
  // Opening and closing an arena that this process belongs to would drop the lock that tells its pid to its peers.
  std::set<ino_t> own;
  for (const auto& [link, inode] : arenas_of("/proc/self")) own.insert(inode);

  std::set<std::pair<ino_t, uint64_t>> seen;
  std::vector<JsonText> nodes;
  std::vector<std::future<std::vector<JsonText>>> elsewhere;
  for (const std::string& process : base::find_paths("/proc", "[0-9]*")) {
    for (const auto& [link, inode] : arenas_of(process)) {
      const base::Descriptor file(own.contains(inode) ? -1 : open(link.c_str(), O_RDONLY | O_CLOEXEC));
      for (const Extent& extent : file ? mapped_extents(process, inode) : std::vector<Extent>()) {
        if (!seen.emplace(inode, extent.offset).second) continue;
        std::unique_ptr<Mapping> mapping = map_node(file.get(), extent);
        if (!mapping) continue;
        const auto& header = *reinterpret_cast<const NodeHeader*>(mapping->data());
        nodes.push_back(report_node(header, [&](uint32_t number) { return pid_if_alive(file.get(), number); }));
        if (header.reporter.load() == 0) continue;
        // Each answer takes up to a period, and a job may have many communicators.
        elsewhere.push_back(std::async(
            std::launch::async, [&other_hosts, &header, kept = std::move(mapping)] { return other_hosts(header); }));
      }
    }
  }
  for (auto& answer : elsewhere) std::ranges::move(answer.get(), std::back_inserter(nodes));
  return document(nodes);
}

void dump_node(const NodeGroup& node, const std::string& folder) {
  std::filesystem::create_directories(folder);
  base::replace_file(
      base::concat(folder, "/anyccl-", base::hex(node.header().id), "-rank", node.info().rank, ".json"),
      document({report_node(node.header(), [&](uint32_t process) { return node.arena()->pid_of(process); })}));
}

}  // namespace anyccl::runtime

#include "runtime/cross_host/job_status.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "runtime/node/report.hpp"

namespace anyccl::runtime::cross_host {
namespace {

constexpr std::chrono::seconds kWaitForAnswer{3};

std::string status_socket_name(uint64_t node_id, int rank) {
  return base::concat("anyccl/", geteuid(), "/status/", base::hex(node_id), "/", rank);
}

// For each host the answer has a line, and then the report. The line has a letter that says whether the host is silent,
// and the report's length.
std::string write_answer(const Reporter& reporter) {
  std::string answer;
  reporter.read_reports([&](HostReport report) {
    report.calls.clear();
    const std::string bytes = encode(report);
    const bool is_silent = std::ranges::count(reporter.silent_hosts(), report.id()) != 0;
    answer += base::concat(is_silent ? 's' : 'r', bytes.size(), '\n', bytes);
    return true;
  });
  return answer;
}

JsonText json_of(const RankReport& rank, bool is_silent) {
  constexpr std::array kStates = {"running", "stopped", "dead", "left"};
  std::vector<JsonText> calls;
  if (rank.last.number != 0) calls.push_back(report_call(rank.last, rank.has_open_call() ? "queued" : "finished"));
  const bool waits = rank.waiting_ms != 0 && !is_silent;
  return JsonText::object({
      {"rank", rank.rank},
      {"state", is_silent && !rank.is_gone() ? "silent" : kStates.at(static_cast<size_t>(rank.state))},
      {"job_rank", rank.job_rank},
      {"pid", rank.pid},
      {"collectives", rank.collectives},
      {"waiting_for", std::vector<int>()},
      {"waiting_seconds", waits ? static_cast<double>(rank.waiting_ms) / 1000 : JsonText()},
      {"calls", calls},
  });
}

}  // namespace

void StatusServer::listen(uint64_t node_id, int rank) {
  if (!listener_) listener_ = base::LocalSocket::listen(status_socket_name(node_id, rank));
}

// The answer goes in a file without a name, so that sending it never waits for the reader.
void StatusServer::answer(const Reporter& reporter) const {
  std::optional<std::string> answer;
  while (const std::optional<base::LocalSocket> client = listener_ ? listener_->accept() : std::nullopt) {
    if (client->peer().uid != geteuid()) continue;
    if (!answer) answer = write_answer(reporter);
    const base::Descriptor file(memfd_create("anyccl-status", MFD_CLOEXEC));
    if (!file || !base::write_all(file.get(), *answer) || lseek(file.get(), 0, SEEK_SET) != 0)
      base::throw_errno("cannot answer `anyccl status`");
    client->send("", 1, file.get());
  }
}

std::vector<JsonText> ask_for_other_hosts(const NodeHeader& header) {
  const uint32_t reporter = header.reporter.load();
  if (reporter == 0 || reporter > header.size) return {};
  const std::optional<base::LocalSocket> server =
      base::LocalSocket::connect(status_socket_name(header.id, header.ranks[reporter - 1]));
  if (!server || server->peer().uid != geteuid() || !server->wait_readable(kWaitForAnswer)) return {};
  const std::string answer = base::read_all(server->receive_descriptor().get()).value_or("");

  std::vector<JsonText> nodes;
  for (std::string_view rest = answer; rest.find('\n') != std::string_view::npos;) {
    const bool is_silent = rest.front() == 's';
    const size_t bytes = base::parse_number<size_t>(rest.substr(1, rest.find('\n') - 1)).value_or(0);
    rest.remove_prefix(rest.find('\n') + 1);
    const std::optional<HostReport> report = decode_report(rest.substr(0, bytes));
    if (!report) break;
    rest.remove_prefix(bytes);
    if (report->id() == header.ranks[0]) continue;
    std::vector<JsonText> ranks;
    for (const RankReport& rank : report->ranks) ranks.push_back(json_of(rank, is_silent));
    nodes.push_back(report_team(header, report->name, {}, ranks, {}));
  }
  return nodes;
}

}  // namespace anyccl::runtime::cross_host

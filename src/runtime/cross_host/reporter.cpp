#include "runtime/cross_host/reporter.hpp"

#include <algorithm>
#include <bit>

namespace anyccl::runtime::cross_host {
namespace {

template <class Decode>
auto read_message(Channel& channel, const std::string& key, Decode decode) {
  return decode(channel.get(key).value_or(""));
}

}  // namespace

Reporter::Reporter(Channel& channel, uint64_t id, int size, base::Clock::duration lost_after, CallLog& log)
    : channel_(channel), id_(id), size_(size), lost_after_(lost_after), log_(log), beat_(base::random_token()) {}

std::string Reporter::key_of(std::string_view name) const {
  return base::concat("anyccl-watch-", base::hex(id_), "-", name);
}

Reporter::News Reporter::step(HostReport own, base::Clock::duration elapsed) {
  std::optional<Failure> verdict = read_message(channel_, key_of("verdict"), decode_verdict);
  has_verdict_ |= verdict.has_value();
  follow_summary(own.id(), elapsed);
  write_report(own);
  const Judge::Ruling ruling = judge_ ? judge(own, elapsed) : Judge::Ruling();
  if (ruling.fault && !verdict) {
    announce(*ruling.fault);
    verdict = ruling.fault;
  }
  log_.forget_before(summary_.agreed);
  return {std::move(verdict), summary_age_ < Judge::kSilentAfter ? summary_.holdup : std::nullopt, summary_.late,
          ruling.unheard_ranks};
}

// Returns the summary if another judge has written it, and gives way if that one is lower.
std::optional<Summary> Reporter::read_new_summary(HostId own) {
  std::optional<Summary> summary = read_message(channel_, key_of("summary"), decode_summary);
  if (!summary || summary->beat == summary_.beat) return std::nullopt;
  if (summary->judge < own && !summary->is_last) judge_.reset();
  return summary;
}

void Reporter::follow_summary(HostId own, base::Clock::duration elapsed) {
  if (!summary_age_ && own == 0) judge_.emplace(size_, lost_after_);
  summary_age_ = summary_age_.value_or(base::Clock::duration()) + elapsed;
  if (const std::optional<Summary> summary = read_new_summary(own)) {
    summary_ = *summary;
    summary_age_ = summary->is_last ? Judge::kSilentAfter : base::Clock::duration();
  }
  const auto turn = std::bit_width(static_cast<unsigned>(own));
  if (!judge_ && summary_age_ >= Judge::kSilentAfter + turn * kReportPeriod / 2) judge_.emplace(size_, lost_after_);
}

void Reporter::write_report(HostReport& own) {
  own.beat = ++beat_;
  own.newest = log_.newest();
  const std::optional<bool> agrees = log_.agrees_with(summary_.newest);
  if (agrees == true) agreed_ = summary_.newest.sequence;
  own.agreed = agreed_;
  own.differs = agrees == false;
  // Only a few hosts are asked for their calls, since all of them differ from a judge whose own host is at fault.
  const bool is_asked = std::ranges::count(summary_.asked, own.id()) != 0;
  if (!has_verdict_ && is_asked) own.calls = log_.excerpt();
  const uint64_t newest = own.arrivals.empty() ? 0 : own.arrivals.back().sequence;
  std::erase_if(own.arrivals, [&](const Arrival& arrival) { return arrival.sequence <= newest_arrivals_[0]; });
  newest_arrivals_ = {newest_arrivals_[1], newest};
  channel_.put(key_of(own.id()), encode(own));
}

bool Reporter::is_still_judge(HostId own) {
  read_new_summary(own);
  return judge_.has_value();
}

void Reporter::write_summary(HostId own) {
  summary_.beat = ++beat_;
  summary_.judge = own;
  summary_.is_last = false;
  channel_.put(key_of("summary"), encode(summary_));
}

Judge::Ruling Reporter::judge(const HostReport& own, base::Clock::duration elapsed) {
  constexpr size_t kReadsBetweenSummaries = 64;
  summary_age_ = base::Clock::duration();
  std::vector<HostReport> reports;
  read_reports([&](HostReport report) {
    reports.push_back(std::move(report));
    if (reports.size() % kReadsBetweenSummaries == 0 && is_still_judge(own.id())) write_summary(own.id());
    return judge_.has_value();
  });
  if (!judge_ || !is_still_judge(own.id())) return {};
  const bool reads_back = std::ranges::count(reports, own.beat, &HostReport::beat) != 0;
  Judge::Ruling ruling = judge_.value().rule(std::move(reports), reads_back ? elapsed : base::Clock::duration(), log_);
  summary_ = ruling.summary;
  write_summary(own.id());
  return ruling;
}

// The lowest rank that no report has named yet must be the first of its host.
void Reporter::read_reports(const std::function<bool(HostReport)>& visit) const {
  std::vector<bool> is_named(static_cast<size_t>(size_));
  for (HostId rank = 0; rank < size_; ++rank) {
    if (is_named[static_cast<size_t>(rank)]) continue;
    std::optional<HostReport> report = read_message(channel_, key_of(rank), decode_report);
    if (!report) continue;
    for (const RankReport& each : report->ranks) is_named.at(static_cast<size_t>(each.rank)) = true;
    if (!visit(std::move(*report))) return;
  }
}

void Reporter::announce(const Failure& fault) {
  if (!has_verdict_ && !channel_.get(key_of("verdict"))) channel_.put(key_of("verdict"), encode(fault));
  has_verdict_ = true;
}

void Reporter::resign() {
  if (!std::exchange(judge_, std::nullopt)) return;
  summary_.beat = ++beat_;
  summary_.is_last = true;
  channel_.put(key_of("summary"), encode(summary_));
}

// A host writes its last report before it looks at the others', so of two that leave at once, one sees both. It stops
// looking at the first host that is still there.
void Reporter::leave(HostReport own) {
  write_report(own);
  std::vector<HostId> hosts;
  size_t gone = 0;
  read_reports([&](const HostReport& report) {
    hosts.push_back(report.id());
    gone += report.is_over() ? report.ranks.size() : 0;
    return report.is_over();
  });
  if (gone != static_cast<size_t>(size_)) return;
  for (const HostId host : hosts) channel_.remove(key_of(host));
  for (const char* name : {"summary", "verdict"}) channel_.remove(key_of(name));
}

}  // namespace anyccl::runtime::cross_host

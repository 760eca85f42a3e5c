#include "runtime/node/node_group.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>

#include "base/align.hpp"
#include "base/environment.hpp"
#include "base/process.hpp"
#include "runtime/core/log.hpp"
#include "runtime/node/report.hpp"

namespace anyccl::runtime {
namespace {

size_t payload_offset(size_t members) { return base::round_up(sizeof(NodeHeader) + members * sizeof(Member), 4096); }

}  // namespace

void write_fault(const Failure& failure, FaultRecord& record) {
  record.status = failure.status();
  record.rank_count = static_cast<uint32_t>(std::min(failure.ranks().size(), record.ranks.size()));
  std::copy_n(failure.ranks().begin(), record.rank_count, record.ranks.begin());
  const std::string_view message = failure.what();
  record.message[message.copy(record.message.data(), record.message.size() - 1)] = '\0';
}

Failure read_fault(const FaultRecord& record) {
  return {static_cast<anyccl_status>(record.status),
          std::string(text_of(record.message)),
          {record.ranks.begin(), record.ranks.begin() + std::min<size_t>(record.rank_count, record.ranks.size())}};
}

std::string host_name() {
  utsname system = {};
  uname(&system);
  return base::environment("ANYCCL_HOST_ID").value_or(system.nodename);
}

std::shared_ptr<Mapping> NodeGroup::lay_out(Arena& arena, uint64_t id, const std::vector<int>& ranks, int own_rank,
                                            size_t payload_bytes) {
  std::shared_ptr<Mapping> mapping = arena.allocate(payload_offset(ranks.size()) + payload_bytes);
  auto& header = *reinterpret_cast<NodeHeader*>(mapping->data());
  header.protocol = kProtocolVersion;
  header.size = static_cast<uint32_t>(ranks.size());
  std::ranges::copy(ranks, header.ranks.begin());
  header.id = id;
  header.creator = static_cast<uint32_t>(std::ranges::find(ranks, own_rank) - ranks.begin());
  header.magic = kNodeMagic;
  return mapping;
}

NodeGroup::NodeGroup(std::shared_ptr<Arena> arena, std::shared_ptr<Mapping> memory, const PeerInfo& info,
                     const WaitPolicy& wait_policy, const Signature& origin)
    : arena_(std::move(arena)),
      mapping_(std::move(memory)),
      header_(*reinterpret_cast<NodeHeader*>(mapping_->data())),
      members_(reinterpret_cast<Member*>(mapping_->data() + sizeof(NodeHeader))),
      size_(header_.size),
      me_(member_of(info.rank).value_or(size_)),
      wait_policy_(wait_policy),
      origin_(origin),
      dump_folder_(base::environment("ANYCCL_DUMP_DIR").value_or("")) {
  if (me_ == size_) fail(ANYCCL_MISMATCH, "rank ", info.rank, " is not expected on this host");
  for (size_t index = 0; index < size_; ++index) {
    if (index != me_) peers_.add(index);
  }
  Member& self = members_[me_];
  self.process = arena_->process();
  self.pid = getpid();
  self.token_address = arena_->token_address();
  self.info = info;
  self.allowed_cpus.store(own_cpus());
  publish_cpu();
  if (me_ == header_.creator) add_reference(me_);
  self.presence.store(Presence::joined);
}

NodeGroup::~NodeGroup() {
  if (faulted()) dump_once();
  publish_departure();
  // The last member to leave frees the group's memory, since other communicators may keep the arena. Dead members never
  // leave, so their references are dropped here. This rank's own goes last, because the memory may be in use for
  // something else right after that.
  peers_.for_each([&](size_t index) {
    const Member& peer = members_[index];
    if (peer.holds_reference.load() != 0 && peer.presence.load() != Presence::absent && !arena_->pid_of(peer.process))
      drop_reference(index);
  });
  members_[me_].holds_reference.store(0);
  if (header_.references.fetch_sub(1) == 1) free_memory();
}

void NodeGroup::free_memory() noexcept {
  for (size_t index = 0; index < size_; ++index) {
    try {
      if (members_[index].abandoned.bytes != 0) arena_->drop_reference(*arena_->map(members_[index].abandoned));
    } catch (const std::exception& error) {
      log_line(error.what());
    }
  }
  arena_->release(*mapping_);
}

void NodeGroup::add_reference(size_t index) const {
  header_.references.fetch_add(1);
  members_[index].holds_reference.store(1);
}

void NodeGroup::drop_reference(size_t index) const {
  if (members_[index].holds_reference.exchange(0) != 0) header_.references.fetch_sub(1);
}

std::optional<size_t> NodeGroup::member_of(int rank) const {
  const auto* first = header_.ranks.data();
  const auto* found = std::lower_bound(first, first + size_, rank);
  if (found == first + size_ || *found != rank) return std::nullopt;
  return static_cast<size_t>(found - first);
}

std::byte* NodeGroup::payload() const { return mapping_->data() + payload_offset(size_); }

void NodeGroup::check_oversubscription() {
  CpuSet cpus;
  for (size_t index = 0; index < size_; ++index) cpus |= members_[index].allowed_cpus.load();
  const size_t count = cpus.count();
  // A count of 0 means that the machine has more processors than a cpu_set_t holds.
  oversubscribed_ = count > 0 && size_ > count;
}

bool NodeGroup::shares_cpu_with(const MemberSet& members) const {
  const int cpu = sched_getcpu();
  bool same_cpu = false;
  members.for_each([&](size_t index) { same_cpu |= header_.cpus[index].load(std::memory_order_relaxed) == cpu; });
  return same_cpu;
}

void NodeGroup::publish_stall(const MemberSet& missing, std::optional<int> elsewhere,
                              base::Clock::time_point since) const {
  Member& self = members_[me_];
  for (size_t i = 0; i < missing.words.size(); ++i) self.waiting_for[i].store(missing.words[i]);
  self.waiting_elsewhere.store(elsewhere.value_or(-1) + 1);
  self.waiting_since.store(std::chrono::nanoseconds(since.time_since_epoch()).count());
}

void NodeGroup::publish_holdup(const std::optional<Failure>& holdup) const {
  HoldupRecord record{};
  if (holdup) {
    record.heard_at = base::Clock::now();
    write_fault(*holdup, record.holdup);
  }
  members_[me_].holdup.write(record);
}

std::optional<Failure> NodeGroup::holdup() const {
  constexpr std::chrono::seconds kForgottenAfter{5};
  const uint32_t reporter = header_.reporter.load();
  if (reporter == 0) return std::nullopt;
  // A write takes a microsecond, so a few tries get past one unless its writer was stopped in the middle.
  std::optional<HoldupRecord> record;
  for (int tries = 0; tries < 100 && !record; ++tries) record = members_[reporter - 1].holdup.read();
  if (!record || base::Clock::now() - record->heard_at > kForgottenAfter) return std::nullopt;
  return read_fault(record->holdup);
}

MemberSet NodeGroup::absent() const {
  MemberSet result;
  peers_.for_each([&](size_t index) {
    if (members_[index].presence.load() == Presence::absent) result.add(index);
  });
  return result;
}

MemberSet NodeGroup::gone(const MemberSet& members) const {
  MemberSet result;
  members.for_each([&](size_t index) {
    const Presence presence = members_[index].presence.load();
    if (presence == Presence::left || (presence == Presence::joined && !arena_->pid_of(members_[index].process))) {
      result.add(index);
    }
  });
  return result;
}

MemberSet NodeGroup::crashed() const {
  MemberSet result;
  gone(peers_).for_each([&](size_t index) {
    const Member& peer = members_[index];
    if (peer.presence.load() == Presence::joined && !arena_->has_exited_normally(peer.process)) result.add(index);
  });
  return result;
}

MemberSet NodeGroup::stopped() const {
  MemberSet result;
  peers_.for_each([&](size_t index) {
    if (members_[index].presence.load() != Presence::joined) return;
    if (base::is_stopped(arena_->pid_of(members_[index].process).value_or(0))) result.add(index);
  });
  return result;
}

void NodeGroup::raise(const Failure& failure) {
  const std::lock_guard lock(fault_mutex_);
  if (faulted()) return;
  // Each member writes the fault to a record of its own, and then tries to make itself the author. The first to succeed
  // wins, and its record is complete by then and never changes. So if ranks 0 and 1 fail at once, both report the same
  // fault, and a rank that is killed half-way through writing blocks nobody.
  write_fault(failure, members_[me_].fault);
  uint32_t nobody = 0;
  if (!header_.fault_author.compare_exchange_strong(nobody, static_cast<uint32_t>(me_) + 1)) return;
  header_.doorbell.ring();
  for (size_t index = 0; index < size_; ++index) members_[index].doorbell.ring();
  log_line(failure.what());
  dump_once();
}

Failure NodeGroup::fault() const { return read_fault(members_[header_.fault_author.load() - 1].fault); }

void NodeGroup::dump_once() const noexcept {
  if (dump_folder_.empty()) return;
  try {
    const std::lock_guard lock(dump_mutex_);
    if (!std::exchange(dumped_, true)) dump_node(*this, dump_folder_);
  } catch (const std::exception& error) {
    log_line(std::string("cannot write a dump to ANYCCL_DUMP_DIR: ") + error.what());
  }
}

void NodeGroup::throw_fault() const {
  dump_once();
  throw fault();
}

void NodeGroup::raise_and_throw(const Failure& failure) {
  raise(failure);
  throw_fault();
}

}  // namespace anyccl::runtime

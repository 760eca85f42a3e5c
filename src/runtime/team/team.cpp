#include "runtime/team/team.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/align.hpp"
#include "base/environment.hpp"
#include "runtime/comm/log.hpp"
#include "runtime/team/report.hpp"

namespace anyccl::runtime {
namespace {

size_t payload_offset(size_t members) { return base::round_up(sizeof(TeamHeader) + members * sizeof(Member), 4096); }

}  // namespace

void write_note(const Failure& failure, FaultNote& note) {
  note.status = failure.status();
  note.rank_count = static_cast<uint32_t>(std::min(failure.ranks().size(), note.ranks.size()));
  std::copy_n(failure.ranks().begin(), note.rank_count, note.ranks.begin());
  const std::string_view message = failure.what();
  note.message[message.copy(note.message.data(), note.message.size() - 1)] = '\0';
}

Failure read_note(const FaultNote& note) {
  return {static_cast<anyccl_status>(note.status),
          {note.message.data(), strnlen(note.message.data(), note.message.size())},
          {note.ranks.begin(), note.ranks.begin() + std::min<size_t>(note.rank_count, note.ranks.size())}};
}

Extent Team::found(Arena& arena, uint64_t id, const std::vector<int>& ranks, int own_rank, size_t payload_bytes) {
  const Extent extent = arena.allocate(payload_offset(ranks.size()) + payload_bytes);
  const std::shared_ptr<Mapping> mapping = arena.map(extent);
  auto& header = *reinterpret_cast<TeamHeader*>(mapping->data());
  header.protocol = kProtocolVersion;
  header.size = static_cast<uint32_t>(ranks.size());
  std::ranges::copy(ranks, header.ranks.begin());
  header.id = id;
  header.founder = static_cast<uint32_t>(std::ranges::find(ranks, own_rank) - ranks.begin());
  header.magic = kTeamMagic;
  return extent;
}

Team::Team(std::shared_ptr<Arena> arena, Extent extent, const Card& card, const Patience& patience)
    : arena_(std::move(arena)),
      mapping_(arena_->map(extent)),
      header_(*reinterpret_cast<TeamHeader*>(mapping_->data())),
      members_(reinterpret_cast<Member*>(mapping_->data() + sizeof(TeamHeader))),
      size_(header_.size),
      me_(member_of(card.rank).value_or(size_)),
      patience_(patience),
      dump_folder_(base::environment("ANYCCL_DUMP_DIR").value_or("")) {
  if (me_ == size_) fail(ANYCCL_MISMATCH, "rank ", card.rank, " is not expected on this host");
  for (size_t index = 0; index < size_; ++index) {
    if (index != me_) peers_.add(index);
  }
  Member& self = members_[me_];
  self.process = arena_->process();
  self.pid = getpid();
  self.card = card;
  sched_getaffinity(0, sizeof self.allowed_cpus, &self.allowed_cpus);
  note_cpu();
  self.presence.store(Presence::joined);
}

Team::~Team() {
  if (faulted()) dump_once();
  show_departure();
  // Dead members never depart. Their share must go too, since survivors keep the arena.
  size_t dead = 0;
  if (faulted()) {
    peers_.for_each([&](size_t index) {
      const Member& peer = members_[index];
      dead += static_cast<size_t>(peer.presence.load() == Presence::joined && !arena_->pid_of(peer.process));
    });
  }
  if (header_.departures.fetch_add(1) + 1 + dead == size_) arena_->release(mapping_->extent());
}

std::optional<size_t> Team::member_of(int rank) const {
  const auto* first = header_.ranks.data();
  const auto* found = std::lower_bound(first, first + size_, rank);
  if (found == first + size_ || *found != rank) return std::nullopt;
  return static_cast<size_t>(found - first);
}

std::byte* Team::payload() const { return mapping_->data() + payload_offset(size_); }

void Team::survey() {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (size_t index = 0; index < size_; ++index) CPU_OR(&cpus, &cpus, &members_[index].allowed_cpus);
  const auto count = static_cast<size_t>(CPU_COUNT(&cpus));
  crowded_ = count > 0 && size_ > count;  // 0: the machine has more processors than a cpu_set_t holds.
}

bool Team::holds_up(const MemberSet& members) const {
  const int cpu = sched_getcpu();
  bool same_cpu = false;
  members.for_each([&](size_t index) { same_cpu |= header_.cpus[index].load(std::memory_order_relaxed) == cpu; });
  return same_cpu;
}

void Team::show_stall(const MemberSet& missing, std::optional<int> elsewhere, base::Clock::time_point since) const {
  Member& self = members_[me_];
  for (size_t i = 0; i < missing.words.size(); ++i) self.waiting_for[i].store(missing.words[i]);
  self.waiting_elsewhere.store(elsewhere.value_or(-1) + 1);
  self.waiting_since.store(std::chrono::nanoseconds(since.time_since_epoch()).count());
}

MemberSet Team::absent() const {
  MemberSet result;
  peers_.for_each([&](size_t index) {
    if (members_[index].presence.load() == Presence::absent) result.add(index);
  });
  return result;
}

MemberSet Team::gone(const MemberSet& members) const {
  MemberSet result;
  members.for_each([&](size_t index) {
    const Presence presence = members_[index].presence.load();
    if (presence == Presence::left || (presence == Presence::joined && !arena_->pid_of(members_[index].process))) {
      result.add(index);
    }
  });
  return result;
}

void Team::raise(const Failure& failure) {
  const std::lock_guard lock(fault_mutex_);
  if (faulted()) return;
  // Each member writes a note of its own, so that one killed half-way blocks nobody.
  write_note(failure, members_[me_].fault);
  uint32_t nobody = 0;
  if (!header_.fault_author.compare_exchange_strong(nobody, static_cast<uint32_t>(me_) + 1)) return;
  header_.doorbell.ring();
  for (size_t index = 0; index < size_; ++index) members_[index].doorbell.ring();
  log_line(failure.what());
  dump_once();
}

Failure Team::fault() const { return read_note(members_[header_.fault_author.load() - 1].fault); }

void Team::dump_once() const noexcept {
  std::call_once(dumped_, [&] {
    try {
      if (!dump_folder_.empty()) dump_team(*this, dump_folder_);
    } catch (const std::exception& error) {
      log_line(std::string("cannot write a dump to ANYCCL_DUMP_DIR: ") + error.what());
    }
  });
}

void Team::throw_fault() const {
  dump_once();
  throw fault();
}

void Team::raise_and_throw(const Failure& failure) {
  raise(failure);
  throw_fault();
}

}  // namespace anyccl::runtime

#include "runtime/rendezvous/meeting.hpp"

#include <poll.h>

#include <csignal>
#include <thread>

#include "base/hash.hpp"
#include "base/process.hpp"
#include "runtime/progress/operation.hpp"
#include "runtime/rendezvous/card.hpp"
#include "runtime/rendezvous/local_socket.hpp"
#include "runtime/team/faults.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using namespace std::chrono_literals;

constexpr auto kCheckEvery = 100ms;
// After a fault the host stays this long, so that ranks on their way hear of it instead of waiting for the deadline.
constexpr auto kLinger = 500ms;

// The answer to a card. Every version must be able to read a refusal, so `refusal` never moves.
struct Answer {
  FaultNote refusal;  // Its status is ANYCCL_OK for a welcome, which the arena's descriptor follows.
  uint64_t arena_token;
  Extent extent;
};

std::shared_ptr<Team> found_team(const Meeting& meeting) {
  const std::shared_ptr<Arena> arena = meeting.parent != nullptr ? meeting.parent->arena() : Arena::create();
  const Extent extent = Team::found(*arena, meeting.id, meeting.ranks, meeting.card.rank, meeting.payload_bytes);
  return std::make_shared<Team>(arena, extent, meeting.card, meeting.patience);
}

class Host {
 public:
  Host(const Meeting& meeting, LocalSocket listener)
      : meeting_(meeting), listener_(std::move(listener)), team_(found_team(meeting)), unwelcomed_(team_->peers()) {}

  std::shared_ptr<Team> run() {
    try {
      const Clock::time_point deadline = Clock::now() + meeting_.patience.timeout;
      for (Clock::time_point next_check = Clock::now(); joined_ != team_->peers() && !team_->faulted();) {
        if (Clock::now() >= next_check) {
          check(deadline);
          next_check = std::min(deadline, Clock::now() + kCheckEvery);
        }
        serve(next_check);
      }
      if (team_->faulted()) linger();
    } catch (...) {
      team_->raise(current_failure());
    }
    listener_.reset();
    team_->throw_if_faulted();
    team_->header().ready.store(1);
    team_->header().doorbell.ring();
    return team_;
  }

 private:
  struct Guest {
    LocalSocket socket;
    std::optional<size_t> member;  // Once welcomed. It hangs up when it has joined.
    bool over = false;
  };

  void check(Clock::time_point deadline) {
    MemberSet lost = team_->gone(team_->peers());
    if (meeting_.parent != nullptr) {
      team_->absent().for_each([&](size_t member) {
        if (!meeting_.parent->gone(MemberSet::of(meeting_.parent_members[member])).empty()) lost.add(member);
      });
    }
    if (!lost.empty()) team_->raise(lost_fault(*team_, lost));
    if (meeting_.patience.is_interrupted()) team_->raise(aborted_fault(*team_, "was interrupted"));
    if (Clock::now() >= deadline) team_->raise(timeout_fault(*team_, team_->absent()));
  }

  void linger() {
    const anyccl_status status = team_->fault().status();
    if (status != ANYCCL_MISMATCH && status != ANYCCL_PEER_LOST) return;
    const Clock::time_point until = Clock::now() + kLinger;
    while (cards_ + 1 < std::max(team_->size(), largest_claim_) && Clock::now() < until) serve(until);
  }

  void serve(Clock::time_point until) {
    std::vector<pollfd> watched;
    watched.reserve(guests_.size() + 1);
    for (const Guest& guest : guests_) watched.push_back({guest.socket.fd(), POLLIN, 0});
    watched.push_back({listener_->fd(), POLLIN, 0});
    const auto wait =
        std::chrono::ceil<std::chrono::milliseconds>(std::max<Clock::duration>(until - Clock::now(), 0ms));
    if (poll(watched.data(), watched.size(), static_cast<int>(wait.count())) <= 0) return;

    for (size_t i = 0; i < guests_.size(); ++i) {
      if (watched[i].revents != 0) attend(guests_[i]);
    }
    std::erase_if(guests_, [](const Guest& guest) { return guest.over; });
    if (watched.back().revents == 0) return;
    std::optional<LocalSocket> socket = listener_->accept();
    if (socket && socket->peer().uid == geteuid()) guests_.push_back({std::move(*socket), std::nullopt});
  }

  void attend(Guest& guest) {
    guest.over = true;
    if (guest.member) {
      if (team_->absent().contains(*guest.member)) team_->raise(lost_fault(*team_, MemberSet::of(*guest.member)));
      joined_.add(*guest.member);
      return;
    }
    Card card;
    if (guest.socket.receive(&card, sizeof card) == 0) return;
    ++cards_;
    largest_claim_ = std::max(largest_claim_, static_cast<size_t>(card.size));
    if (const std::optional<Failure> conflict = objection_to(card)) team_->raise(*conflict);

    Answer answer = {};
    if (team_->faulted()) {
      write_note(team_->fault(), answer.refusal);
      guest.socket.send(&answer, sizeof answer);
      return;
    }
    guest.member = team_->member_of(card.rank).value_or(0);
    guest.over = false;
    unwelcomed_.remove(*guest.member);
    answer.arena_token = team_->arena()->token();
    answer.extent = team_->extent();
    guest.socket.send(&answer, sizeof answer);
    guest.socket.send("", 1, team_->arena()->fd());
  }

  std::optional<Failure> objection_to(const Card& card) const {
    if (std::optional<Failure> conflict = conflict_between(meeting_.card, card)) return conflict;
    const std::optional<size_t> member = team_->member_of(card.rank);
    if (card.host != meeting_.card.host || !member) {
      return Failure(ANYCCL_UNAVAILABLE, base::concat("ranks ", meeting_.card.rank, " and ", card.rank,
                                                      " are on different hosts: ", kSeveralHostsAdvice));
    }
    if (!unwelcomed_.contains(*member)) return duplicate_rank(card.rank);
    return std::nullopt;
  }

  const Meeting& meeting_;
  std::optional<LocalSocket> listener_;
  std::shared_ptr<Team> team_;
  std::vector<Guest> guests_;
  MemberSet unwelcomed_;
  MemberSet joined_;
  size_t cards_ = 0;
  size_t largest_claim_ = 0;
};

class AwaitEverybody final : public Operation {
 public:
  using Operation::Operation;

  Progress advance() override { return team().header().ready.load() != 0 ? Progress::done : Progress::none; }
  MemberSet missing() const override {
    const MemberSet absent = team().absent();
    return absent.empty() ? MemberSet::of(team().header().founder) : absent;
  }
  MemberSet vital() const override { return MemberSet::of(team().header().founder); }
  Doorbell* doorbell() const override { return &team().header().doorbell; }
};

void check_patience(const Meeting& meeting, Clock::time_point deadline, const std::string& obstacle) {
  const int rank = meeting.card.rank;
  if (meeting.patience.is_interrupted()) {
    throw Failure(ANYCCL_ABORTED, base::concat("rank ", rank, " was interrupted while creating the communicator"),
                  {rank});
  }
  if (Clock::now() >= deadline) {
    fail(ANYCCL_TIMEOUT, "rank ", rank, " timed out after ", base::to_seconds(meeting.patience.timeout),
         " s in creating the communicator: ", obstacle);
  }
}

// A host also hangs up when it has finished another meeting, or given up. Its sockets close just before it ends.
std::nullptr_t fail_if_dying(pid_t host) {
  for (int look = 0; look < 5 && host != 0; ++look, std::this_thread::sleep_for(10ms)) {
    const char state = base::process_state(host);
    if (state == 'Z' || (state == 0 && kill(host, 0) != 0)) {
      fail(ANYCCL_PEER_LOST, "the first rank to arrive (pid ", host,
           ") exited while the communicator was being created");
    }
  }
  return nullptr;
}

// Null if the host went away without answering.
std::shared_ptr<Team> visit(const Meeting& meeting, const LocalSocket& host, Clock::time_point deadline) {
  const ucred owner = host.peer();
  if (owner.uid != geteuid()) {
    fail(ANYCCL_SYSTEM_ERROR, "a process of user ", owner.uid, " (pid ", owner.pid,
         ") holds the name under which this job meets; set ANYCCL_JOB_ID to something else");
  }
  const auto await_message = [&] {
    while (!host.wait_readable(kCheckEvery)) {
      check_patience(meeting, deadline, base::concat("the first rank to arrive (pid ", owner.pid, ") does not answer"));
    }
  };
  if (!host.send(&meeting.card, sizeof meeting.card)) return fail_if_dying(owner.pid);
  await_message();
  Answer answer = {};
  if (host.receive(&answer, sizeof answer) == 0) return fail_if_dying(owner.pid);
  if (answer.refusal.status != ANYCCL_OK) throw read_note(answer.refusal);
  await_message();
  std::shared_ptr<Arena> arena = Arena::attach(answer.arena_token, [&] { return host.receive_descriptor(); });
  return std::make_shared<Team>(std::move(arena), answer.extent, meeting.card, meeting.patience);
}

std::shared_ptr<Team> host_or_visit(const Meeting& meeting) {
  const std::string name = meeting_socket_name(meeting.key);
  const Clock::time_point deadline = Clock::now() + meeting.patience.timeout;
  for (Clock::duration pause = 20us;; pause = std::min<Clock::duration>(2 * pause, kCheckEvery)) {
    if (std::optional<LocalSocket> listener = LocalSocket::listen(name))
      return Host(meeting, std::move(*listener)).run();
    std::shared_ptr<Team> team;
    if (const std::optional<LocalSocket> host = LocalSocket::connect(name)) team = visit(meeting, *host, deadline);
    if (team) {
      AwaitEverybody everybody(*team);
      drive(everybody);
      return team;
    }
    check_patience(meeting, deadline, "the socket @" + name + " is taken, but nobody answers on it");
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

std::string meeting_socket_name(const std::string& key) {
  return base::concat("anyccl/", geteuid(), "/", base::hex(base::hash_text(key, 1)),
                      base::hex(base::hash_text(key, 2)));
}

void check_team_size(size_t ranks) {
  if (ranks > kMaxMembers)
    fail(ANYCCL_UNSUPPORTED, ranks, " ranks on one host are too many; the limit is ", kMaxMembers);
}

std::shared_ptr<Team> meet(const Meeting& meeting) {
  check_team_size(meeting.ranks.size());
  std::shared_ptr<Team> team = meeting.ranks.size() == 1 ? found_team(meeting) : host_or_visit(meeting);
  team->header().ready.store(1);
  team->survey();
  return team;
}

}  // namespace anyccl::runtime

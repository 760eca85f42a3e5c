#include "runtime/bootstrap/local_bootstrap.hpp"

#include <poll.h>

#include <csignal>
#include <thread>

#include "base/hash.hpp"
#include "base/process.hpp"
#include "runtime/bootstrap/local_socket.hpp"
#include "runtime/bootstrap/peer_info.hpp"
#include "runtime/node/faults.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using namespace std::chrono_literals;

constexpr auto kCheckEvery = 100ms;
// After a fault the server stays this long, so that ranks which are still on their way hear of it and do not wait for
// the deadline.
constexpr auto kLinger = 500ms;

// The server's answer to a PeerInfo. Every version must be able to read a refusal, so `refusal` always comes first.
struct Answer {
  FaultRecord refusal;  // If its status is ANYCCL_OK, the rank is admitted, and the arena's descriptor follows.
  uint64_t arena_token;
  Extent extent;
};

std::shared_ptr<NodeGroup> create_node_group(const LocalBootstrap& bootstrap) {
  const std::shared_ptr<Arena> arena = bootstrap.parent != nullptr ? bootstrap.parent->arena() : Arena::create();
  const Extent extent =
      NodeGroup::lay_out(*arena, bootstrap.id, bootstrap.ranks, bootstrap.info.rank, bootstrap.payload_bytes);
  return std::make_shared<NodeGroup>(arena, extent, bootstrap.info, bootstrap.wait_policy, bootstrap.origin);
}

class BootstrapServer {
 public:
  BootstrapServer(const LocalBootstrap& bootstrap, LocalSocket listener)
      : bootstrap_(bootstrap),
        listener_(std::move(listener)),
        node_(create_node_group(bootstrap)),
        not_admitted_(node_->peers()) {}

  std::shared_ptr<NodeGroup> run() {
    try {
      const Clock::time_point deadline = Clock::now() + bootstrap_.wait_policy.timeout;
      for (Clock::time_point next_check = Clock::now(); joined_ != node_->peers() && !node_->faulted();) {
        if (Clock::now() >= next_check) {
          check(deadline);
          next_check = std::min(deadline, Clock::now() + kCheckEvery);
        }
        serve(next_check);
      }
      if (node_->faulted()) linger();
    } catch (...) {
      node_->raise(current_failure());
    }
    listener_.reset();
    node_->throw_if_faulted();
    node_->header().ready.store(1);
    node_->header().doorbell.ring();
    return node_;
  }

 private:
  struct Client {
    LocalSocket socket;
    std::optional<size_t> member;  // This is set once the client is admitted. The client hangs up when it has joined.
    bool over = false;
  };

  void check(Clock::time_point deadline) {
    MemberSet lost = node_->gone(node_->peers());
    if (bootstrap_.parent != nullptr) {
      node_->absent().for_each([&](size_t member) {
        if (!bootstrap_.parent->gone(MemberSet::of(bootstrap_.parent_members[member])).empty()) lost.add(member);
      });
    }
    if (bootstrap_.failure_elsewhere) {
      if (const std::optional<Failure> failure = bootstrap_.failure_elsewhere()) node_->raise(*failure);
    }
    if (!lost.empty()) node_->raise(lost_fault(*node_, lost));
    if (bootstrap_.wait_policy.is_interrupted()) node_->raise(aborted_fault(*node_, "was interrupted"));
    if (Clock::now() >= deadline) node_->raise(timeout_fault(*node_, node_->absent()));
  }

  void linger() {
    const anyccl_status status = node_->fault().status();
    if (status != ANYCCL_MISMATCH && status != ANYCCL_PEER_LOST) return;
    const Clock::time_point until = Clock::now() + kLinger;
    while (arrivals_ + 1 < std::max(node_->size(), largest_size_) && Clock::now() < until) serve(until);
  }

  void serve(Clock::time_point until) {
    std::vector<pollfd> watched;
    watched.reserve(clients_.size() + 1);
    for (const Client& client : clients_) watched.push_back({client.socket.fd(), POLLIN, 0});
    watched.push_back({listener_->fd(), POLLIN, 0});
    const auto wait =
        std::chrono::ceil<std::chrono::milliseconds>(std::max<Clock::duration>(until - Clock::now(), 0ms));
    if (poll(watched.data(), watched.size(), static_cast<int>(wait.count())) <= 0) return;

    for (size_t i = 0; i < clients_.size(); ++i) {
      if (watched[i].revents != 0) handle(clients_[i]);
    }
    std::erase_if(clients_, [](const Client& client) { return client.over; });
    if (watched.back().revents == 0) return;
    std::optional<LocalSocket> socket = listener_->accept();
    if (socket && socket->peer().uid == geteuid()) clients_.push_back({std::move(*socket), std::nullopt});
  }

  void handle(Client& client) {
    client.over = true;
    if (client.member) {
      if (node_->absent().contains(*client.member)) node_->raise(lost_fault(*node_, MemberSet::of(*client.member)));
      joined_.add(*client.member);
      return;
    }
    PeerInfo info;
    if (client.socket.receive(&info, sizeof info) == 0) return;
    ++arrivals_;
    largest_size_ = std::max(largest_size_, static_cast<size_t>(info.size));
    if (const std::optional<Failure> conflict = conflict_with(info)) node_->raise(*conflict);

    Answer answer = {};
    if (node_->faulted()) {
      write_fault(node_->fault(), answer.refusal);
      client.socket.send(&answer, sizeof answer);
      return;
    }
    client.member = node_->member_of(info.rank).value_or(0);
    client.over = false;
    not_admitted_.remove(*client.member);
    answer.arena_token = node_->arena()->token();
    answer.extent = node_->extent();
    client.socket.send(&answer, sizeof answer);
    client.socket.send("", 1, node_->arena()->fd());
  }

  std::optional<Failure> conflict_with(const PeerInfo& info) const {
    if (std::optional<Failure> conflict = conflict_between(bootstrap_.info, info)) return conflict;
    const std::optional<size_t> member = node_->member_of(info.rank);
    if (info.host != bootstrap_.info.host || !member) {
      return Failure(ANYCCL_UNAVAILABLE, base::concat("ranks ", bootstrap_.info.rank, " and ", info.rank,
                                                      " are on different hosts: ", kSeveralHostsAdvice));
    }
    if (!not_admitted_.contains(*member)) return duplicate_rank(info.rank);
    return std::nullopt;
  }

  const LocalBootstrap& bootstrap_;
  std::optional<LocalSocket> listener_;
  std::shared_ptr<NodeGroup> node_;
  std::vector<Client> clients_;
  MemberSet not_admitted_;
  MemberSet joined_;
  size_t arrivals_ = 0;
  size_t largest_size_ = 0;
};

class AwaitAllJoined final : public Operation {
 public:
  using Operation::Operation;

  Progress advance() override { return node().header().ready.load() != 0 ? Progress::done : Progress::none; }
  MemberSet missing() const override {
    const MemberSet absent = node().absent();
    return absent.empty() ? MemberSet::of(node().header().creator) : absent;
  }
  MemberSet required() const override { return MemberSet::of(node().header().creator); }
  Doorbell* doorbell() const override { return &node().header().doorbell; }
};

void check_deadline(const LocalBootstrap& bootstrap, Clock::time_point deadline, const std::string& obstacle) {
  const int rank = bootstrap.info.rank;
  if (bootstrap.failure_elsewhere) {
    if (const std::optional<Failure> failure = bootstrap.failure_elsewhere()) throw Failure(*failure);
  }
  if (bootstrap.wait_policy.is_interrupted()) {
    throw Failure(ANYCCL_ABORTED, base::concat("rank ", rank, " was interrupted while creating the communicator"),
                  {rank});
  }
  if (Clock::now() >= deadline) {
    fail(ANYCCL_TIMEOUT, "rank ", rank, " timed out after ", base::to_seconds(bootstrap.wait_policy.timeout),
         " s in creating the communicator: ", obstacle);
  }
}

// Throws if the server has hung up because its process is ending. It also hangs up when it has finished another
// bootstrap or has given up. A process's sockets close just before it ends, so this looks several times.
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

// Returns null if the server went away without answering.
std::shared_ptr<NodeGroup> join_as_client(const LocalBootstrap& bootstrap, const LocalSocket& host,
                                          Clock::time_point deadline) {
  const ucred owner = host.peer();
  if (owner.uid != geteuid()) {
    fail(ANYCCL_SYSTEM_ERROR, "a process of user ", owner.uid, " (pid ", owner.pid,
         ") holds the name under which this job meets; set ANYCCL_JOB_ID to something else");
  }
  const auto await_message = [&] {
    while (!host.wait_readable(kCheckEvery)) {
      check_deadline(bootstrap, deadline,
                     base::concat("the first rank to arrive (pid ", owner.pid, ") does not answer"));
    }
  };
  if (!host.send(&bootstrap.info, sizeof bootstrap.info)) return fail_if_dying(owner.pid);
  await_message();
  Answer answer = {};
  if (host.receive(&answer, sizeof answer) == 0) return fail_if_dying(owner.pid);
  if (answer.refusal.status != ANYCCL_OK) throw read_fault(answer.refusal);
  await_message();
  std::shared_ptr<Arena> arena = Arena::attach(answer.arena_token, [&] { return host.receive_descriptor(); });
  return std::make_shared<NodeGroup>(std::move(arena), answer.extent, bootstrap.info, bootstrap.wait_policy,
                                     bootstrap.origin);
}

std::shared_ptr<NodeGroup> serve_or_join(const LocalBootstrap& bootstrap) {
  const std::string name = bootstrap_socket_name(bootstrap.key);
  const Clock::time_point deadline = Clock::now() + bootstrap.wait_policy.timeout;
  for (Clock::duration pause = 20us;; pause = std::min<Clock::duration>(2 * pause, kCheckEvery)) {
    if (std::optional<LocalSocket> listener = LocalSocket::listen(name))
      return BootstrapServer(bootstrap, std::move(*listener)).run();
    std::shared_ptr<NodeGroup> node;
    if (const std::optional<LocalSocket> host = LocalSocket::connect(name))
      node = join_as_client(bootstrap, *host, deadline);
    if (node) {
      AwaitAllJoined all_joined(*node);
      run_to_completion(all_joined);
      return node;
    }
    check_deadline(bootstrap, deadline, "the socket @" + name + " is taken, but nobody answers on it");
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

std::string bootstrap_socket_name(const std::string& key) {
  return base::concat("anyccl/", geteuid(), "/", base::hex(base::hash_text(key, 1)),
                      base::hex(base::hash_text(key, 2)));
}

void check_node_size(size_t ranks) {
  if (ranks > kMaxMembers)
    fail(ANYCCL_UNSUPPORTED, ranks, " ranks on one host are too many; the limit is ", kMaxMembers);
}

std::shared_ptr<NodeGroup> join_node_group(const LocalBootstrap& bootstrap) {
  check_node_size(bootstrap.ranks.size());
  std::shared_ptr<NodeGroup> node =
      bootstrap.ranks.size() == 1 ? create_node_group(bootstrap) : serve_or_join(bootstrap);
  node->header().ready.store(1);
  node->check_oversubscription();
  return node;
}

}  // namespace anyccl::runtime

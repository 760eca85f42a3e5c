#include "runtime/bootstrap/local_bootstrap.hpp"

#include <poll.h>

#include <csignal>
#include <thread>

#include "base/hash.hpp"
#include "base/local_socket.hpp"
#include "base/process.hpp"
#include "base/stopwatch.hpp"
#include "runtime/bootstrap/failed_rank.hpp"
#include "runtime/bootstrap/peer_info.hpp"
#include "runtime/node/faults.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using base::LocalSocket;
using namespace std::chrono_literals;

constexpr auto kCheckEvery = 100ms;

// The server's answer to a PeerInfo. Every version must be able to read a refusal, so `refusal` always comes first.
struct Answer {
  FaultRecord refusal;  // If its status is ANYCCL_OK, the rank is admitted, and the arena's descriptor follows.
  uint64_t arena_token;
  Extent extent;
};

std::shared_ptr<NodeGroup> create_node_group(const LocalBootstrap& bootstrap) {
  const std::shared_ptr<Arena> arena = bootstrap.arena ? bootstrap.arena : Arena::create();
  return std::make_shared<NodeGroup>(
      arena, NodeGroup::lay_out(*arena, bootstrap.id, bootstrap.ranks, bootstrap.info.rank, bootstrap.payload_bytes),
      bootstrap.info, bootstrap.wait_policy, bootstrap.origin);
}

// Answers the ranks that come within kLinger with `fault`, until `awaited` of them have come.
void refuse_latecomers(const LocalSocket& listener, const PeerInfo& mine, const Failure& fault, size_t awaited) {
  Answer answer = {};
  write_fault(fault, answer.refusal);
  const Clock::time_point until = Clock::now() + kLinger;
  while (awaited > 0 && Clock::now() < until) {
    const std::optional<LocalSocket> client = listener.wait_readable(10ms) ? listener.accept() : std::nullopt;
    PeerInfo info;
    if (!client || client->peer().uid != geteuid() || !client->wait_readable(kCheckEvery) ||
        client->receive(&info, sizeof info) == 0 || info.attempt > mine.attempt) {
      continue;
    }
    client->send(&answer, sizeof answer);
    --awaited;
  }
}

class BootstrapServer {
 public:
  BootstrapServer(const LocalBootstrap& bootstrap, LocalSocket listener, std::shared_ptr<NodeGroup> node)
      : bootstrap_(bootstrap), listener_(std::move(listener)), node_(std::move(node)), not_admitted_(node_->peers()) {}

  std::shared_ptr<NodeGroup> run() {
    try {
      base::Stopwatch stopwatch;
      for (Clock::time_point next_check = Clock::now(); joined_ != node_->peers() && !node_->faulted();) {
        if (Clock::now() >= next_check) {
          const Clock::duration left = bootstrap_.wait_policy.timeout - stopwatch.read();
          check(left <= 0s);
          next_check = Clock::now() + std::min<Clock::duration>(left, kCheckEvery);
        }
        serve(next_check);
      }
      if (node_->faulted()) linger();
    } catch (...) {
      node_->raise(creation_fault(bootstrap_.info.rank, current_failure()));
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

  void check(bool past_deadline) {
    if (const std::optional<Failure> fault = node_->outside_fault()) node_->raise(*fault);
    const MemberSet lost = node_->gone(node_->peers());
    if (!lost.empty()) node_->raise(lost_fault(*node_, lost));
    if (bootstrap_.wait_policy.is_interrupted()) node_->raise(aborted_fault(*node_, "was interrupted"));
    if (past_deadline) node_->raise(timeout_fault(*node_, node_->absent()));
  }

  void linger() {
    const anyccl_status status = node_->fault().status();
    // Ranks that come from another node group hear of the fault there.
    if (status == ANYCCL_TIMEOUT || status == ANYCCL_ABORTED || bootstrap_.arena) return;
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
      if (node_->absent().contains(*client.member)) on_failure_to_join(client.socket, *client.member);
      joined_.add(*client.member);
      return;
    }
    PeerInfo info;
    if (client.socket.receive(&info, sizeof info) == 0) return;
    if (is_earlier_failure(info, bootstrap_.info) || (node_->faulted() && info.attempt > bootstrap_.info.attempt))
      return;
    ++arrivals_;
    largest_size_ = std::max(largest_size_, static_cast<size_t>(info.size));
    if (const std::optional<Failure> conflict = conflict_with(info)) node_->raise(*conflict);

    Answer answer = {};
    if (node_->faulted()) {
      write_fault(node_->fault(), answer.refusal);
      client.socket.send(&answer, sizeof answer);
      return;
    }
    const int arena = node_->arena()->fd();
    client.member = node_->member_of(info.rank).value_or(0);
    node_->add_reference(*client.member);
    client.over = false;
    not_admitted_.remove(*client.member);
    answer.arena_token = node_->arena()->token();
    answer.extent = node_->extent();
    client.socket.send(&answer, sizeof answer);
    client.socket.send("", 1, arena);
  }

  void on_failure_to_join(const LocalSocket& socket, size_t member) {
    PeerInfo info;
    const bool has_told_why = socket.receive(&info, sizeof info) != 0;
    node_->raise(has_told_why ? failure_in(info) : lost_fault(*node_, MemberSet::of(member)));
    node_->drop_reference(member);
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

// `server` is the process that this rank waits for, if it knows that.
void check_deadline(const LocalBootstrap& bootstrap, base::Stopwatch& stopwatch, const std::string& obstacle,
                    pid_t server = 0) {
  if (const std::optional<Failure> fault = bootstrap.wait_policy.outside_fault()) throw Failure(*fault);
  const int rank = bootstrap.info.rank;
  if (bootstrap.wait_policy.is_interrupted()) {
    throw Failure(ANYCCL_ABORTED, base::concat("rank ", rank, " was interrupted while creating the communicator"),
                  {rank});
  }
  if (stopwatch.read() < bootstrap.wait_policy.timeout) return;
  const std::vector<int> awaited =
      server != 0 && bootstrap.ranks_in_process ? bootstrap.ranks_in_process(server) : std::vector<int>();
  throw Failure(ANYCCL_TIMEOUT,
                base::concat("rank ", rank, " timed out after ", base::to_seconds(bootstrap.wait_policy.timeout),
                             " s in creating the communicator",
                             awaited.empty() ? "" : ", waiting for " + name_ranks(awaited), ": ", obstacle),
                awaited);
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
                                          base::Stopwatch& stopwatch) {
  const ucred owner = host.peer();
  if (owner.uid != geteuid()) {
    fail(ANYCCL_SYSTEM_ERROR, "a process of user ", owner.uid, " (pid ", owner.pid,
         ") holds the name under which this job meets; set ANYCCL_JOB_ID to something else");
  }
  const auto await_message = [&] {
    while (!host.wait_readable(kCheckEvery)) {
      check_deadline(bootstrap, stopwatch,
                     base::concat("the first rank to arrive (pid ", owner.pid, ") does not answer"), owner.pid);
    }
  };
  if (!host.send(&bootstrap.info, sizeof bootstrap.info)) return fail_if_dying(owner.pid);
  await_message();
  Answer answer = {};
  if (host.receive(&answer, sizeof answer) == 0) return fail_if_dying(owner.pid);
  if (answer.refusal.status != ANYCCL_OK) throw read_fault(answer.refusal);
  await_message();
  try {
    const std::shared_ptr<Arena> arena = Arena::attach(answer.arena_token, [&] {
      base::Descriptor memory = host.receive_descriptor();
      if (!memory) fail(ANYCCL_PEER_LOST, "the first rank to arrive exited while the communicator was being created");
      return memory;
    });
    return std::make_shared<NodeGroup>(arena, arena->map(answer.extent), bootstrap.info, bootstrap.wait_policy,
                                       bootstrap.origin);
  } catch (const std::exception&) {
    PeerInfo failed = bootstrap.info;
    set_failure(failed, current_failure());
    // A socket that is closed with a message unread resets the connection, and the server would not get this one.
    for (char unread = 0; host.receive(&unread, 1) != 0;) continue;
    host.send(&failed, sizeof failed);
    throw;
  }
}

std::shared_ptr<NodeGroup> serve(const LocalBootstrap& bootstrap, LocalSocket listener) {
  std::shared_ptr<NodeGroup> node;
  try {
    node = create_node_group(bootstrap);
  } catch (const std::exception&) {
    if (!bootstrap.arena) {
      refuse_latecomers(listener, bootstrap.info, creation_fault(bootstrap.info.rank, current_failure()),
                        bootstrap.ranks.size() - 1);
    }
    throw;
  }
  return BootstrapServer(bootstrap, std::move(listener), std::move(node)).run();
}

std::shared_ptr<NodeGroup> serve_or_join(const LocalBootstrap& bootstrap) {
  const std::string name = bootstrap_socket_name(bootstrap.key);
  base::Stopwatch stopwatch;
  for (Clock::duration pause = 20us;; pause = std::min<Clock::duration>(2 * pause, kCheckEvery)) {
    if (std::optional<LocalSocket> listener = LocalSocket::listen(name)) return serve(bootstrap, std::move(*listener));
    std::shared_ptr<NodeGroup> node;
    if (const std::optional<LocalSocket> host = LocalSocket::connect(name))
      node = join_as_client(bootstrap, *host, stopwatch);
    if (node) {
      AwaitAllJoined all_joined(*node);
      run_to_completion(all_joined);
      return node;
    }
    check_deadline(bootstrap, stopwatch, "the socket @" + name + " is taken, but nobody answers on it");
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

std::string bootstrap_socket_name(const std::string& key) {
  return base::concat("anyccl/", geteuid(), "/", base::hex(base::hash_text(key, 1)),
                      base::hex(base::hash_text(key, 2)));
}

void announce_failure_on_host(const std::string& key, const PeerInfo& info) {
  const std::string name = bootstrap_socket_name(key);
  for (const Clock::time_point until = Clock::now() + kLinger; Clock::now() < until; std::this_thread::sleep_for(1ms)) {
    if (const std::optional<LocalSocket> listener = LocalSocket::listen(name))
      return refuse_latecomers(*listener, info, failure_in(info), static_cast<size_t>(info.size) - 1);
    const std::optional<LocalSocket> server = LocalSocket::connect(name);
    if (server && server->peer().uid == geteuid() && server->send(&info, sizeof info)) return;
  }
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

#include "runtime/backends/mpi/mpi_channel.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "base/stopwatch.hpp"
#include "base/threads.hpp"
#include "runtime/backends/mpi/endpoint.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime::mpi {
namespace {

using namespace std::chrono_literals;

constexpr size_t kReplicas = 3;
constexpr auto kWaitForReply = 1s;
constexpr auto kServeAfterEnd = 200ms;
// This bounds what piles up for a replica that does not answer.
constexpr size_t kMostUnanswered = 64;

// A request is a verb, a key, a zero byte and a value. Each gets one reply, which is empty unless it has kFound and a
// value.
enum class Verb : char { put = 'p', get = 'g', remove = 'r' };
constexpr char kFound = 'f';
constexpr Tag kRequestTag = Tag::collective;
constexpr Tag kReplyTag = Tag::transfer;

// MPI has no wait that sleeps. Requests come in bursts, so the pause between two polls grows with the time since the
// last message.
void pause_after(base::Clock::duration idle) {
  std::this_thread::sleep_for(std::clamp<base::Clock::duration>(idle / 4, 10us, 10ms));
}

std::string answer_request(std::map<std::string, std::string>& values, const std::string& request) {
  const size_t key_ends = request.find('\0');
  if (key_ends == std::string::npos) return {};
  const std::string key = request.substr(1, key_ends - 1);
  const auto verb = static_cast<Verb>(request[0]);
  if (verb == Verb::put) values[key] = request.substr(key_ends + 1);
  if (verb == Verb::remove) values.erase(key);
  return verb == Verb::get && values.contains(key) ? kFound + values[key] : std::string();
}

// It goes on for a moment after this rank's own channel has ended, since the other hosts have last reports to write.
void serve_replica(Endpoint& endpoint, const std::weak_ptr<cross_host::Channel>& own_channel) try {
  std::map<std::string, std::string> values;
  base::Stopwatch idle;
  for (base::Stopwatch unused; unused.read() < kServeAfterEnd; pause_after(idle.read())) {
    if (!own_channel.expired()) unused = base::Stopwatch();
    while (const std::optional<Endpoint::Message> request = endpoint.receive(kRequestTag)) {
      endpoint.send(kReplyTag, {request->peer, answer_request(values, request->bytes)});
      idle = unused = base::Stopwatch();
    }
  }
} catch (const std::exception& error) {
  log_line(base::concat("this rank no longer serves the channel: ", error.what()));
}

class MpiChannel final : public cross_host::Channel {
 public:
  MpiChannel(std::shared_ptr<Endpoint> endpoint, const std::vector<int>& replicas) : endpoint_(std::move(endpoint)) {
    for (const int rank : replicas) replicas_[rank];
  }

  std::string name() const override { return "MPI"; }
  void put(const std::string& key, const std::string& value) override { ask(Verb::put, key, value); }
  std::optional<std::string> get(const std::string& key) override {
    const std::string reply = ask(Verb::get, key, "");
    return reply.empty() ? std::nullopt : std::optional(reply.substr(1));
  }
  void remove(const std::string& key) override { ask(Verb::remove, key, ""); }

 private:
  struct Replica {
    size_t unanswered = 0;
    bool is_overdue = false;  // Nobody waits for it until it has replied again.
    std::string last_reply;
  };

  // Returns the reply of the first replica that gives one in time.
  std::string ask(Verb verb, const std::string& key, const std::string& value) {
    const std::lock_guard lock(mutex_);
    const std::string request = static_cast<char>(verb) + key + '\0' + value;
    take_replies();
    std::set<int> asked;
    const auto send_to = [&](int rank, Replica& replica) {
      if (replica.unanswered == kMostUnanswered) return;
      endpoint_->send(kRequestTag, {rank, request});
      ++replica.unanswered;
      asked.insert(rank);
    };
    for (auto& [rank, replica] : replicas_) {
      if (verb != Verb::get) send_to(rank, replica);
    }
    for (auto& [rank, replica] : replicas_) {
      if (replica.is_overdue) continue;
      if (verb == Verb::get) send_to(rank, replica);
      if (await_replies(replica) && asked.contains(rank)) return std::move(replica.last_reply);
    }
    fail(ANYCCL_TIMEOUT, "none of the ranks that keep its values answers");
  }

  bool await_replies(Replica& replica) {
    for (base::Stopwatch waited; replica.unanswered != 0 && waited.read() < kWaitForReply; take_replies())
      pause_after(waited.read());
    replica.is_overdue = replica.unanswered != 0;
    return !replica.is_overdue;
  }

  void take_replies() {
    while (std::optional<Endpoint::Message> reply = endpoint_->receive(kReplyTag)) {
      Replica& replica = replicas_.at(reply->peer);
      --replica.unanswered;
      replica.is_overdue = false;
      replica.last_reply = std::move(reply->bytes);
    }
  }

  std::shared_ptr<Endpoint> endpoint_;
  std::mutex mutex_;
  std::map<int, Replica> replicas_;
};

}  // namespace

std::shared_ptr<cross_host::Channel> make_channel(const std::shared_ptr<Context>& context,
                                                  const std::vector<int>& contexts, std::span<const PeerInfo> infos) {
  if (!Endpoint::is_possible(context->duplicate().module())) return nullptr;
  std::set<uint64_t> hosts;
  std::vector<int> replicas;
  for (const PeerInfo& info : infos) {
    if (replicas.size() < kReplicas && hosts.insert(info.host).second) replicas.push_back(info.rank);
  }
  const auto endpoint = std::make_shared<Endpoint>(context, contexts);
  std::shared_ptr<cross_host::Channel> channel = std::make_shared<MpiChannel>(endpoint, replicas);
  if (std::ranges::count(replicas, context->duplicate().rank()) != 0) {
    base::start_background_thread("anyccl-store",
                                  [endpoint, own = std::weak_ptr(channel)] { serve_replica(*endpoint, own); });
  }
  return channel;
}

}  // namespace anyccl::runtime::mpi

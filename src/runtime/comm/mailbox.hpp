#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "runtime/backend/host_backend.hpp"
#include "runtime/comm/match_queue.hpp"
#include "runtime/comm/request_queue.hpp"

namespace anyccl::runtime {

// Tagged messages that finish in the background, on a back end that serves nothing else. Each message travels as two
// plain sends: an envelope, and then the data.
class Mailbox final : public RequestQueue {
 public:
  explicit Mailbox(HostBackend& backend);

  // Begins a send or a receive. The peer of a receive may be ANYCCL_ANY_RANK.
  std::shared_ptr<Request> post(const Call& call, int tag);
  bool test(Request& request) override;
  void wait(Request& request) override;
  void set_callback(Request& request, Callback callback) override;
  // Ends all requests and the progress thread. It throws if a thread is waiting.
  void close();

  // These do the same for a message that the mailbox remembers under a ticket, until that has been waited for.
  uint64_t post_with_ticket(const Call& call, int tag);
  bool test(uint64_t ticket);
  // Returns the rank at the other end.
  int wait(uint64_t ticket);

 private:
  class Waiter;

  struct Envelope {
    uint64_t count = 0;
    int32_t tag = 0;
    anyccl_dtype dtype = ANYCCL_U8;
  };

  struct Message : Request {
    uint64_t number = 0;  // Its number in the call record, which is also its ticket.
    int tag = 0;
    uint64_t steps = 0;  // This grows whenever the message makes progress.
    bool awaited = false;
  };

  // A message whose envelope has been read. If no receive matches it yet, its data is buffered so that later messages
  // can pass.
  struct Arrival {
    int sender = 0;
    Envelope envelope;
    Message* receive = nullptr;
    std::unique_ptr<std::byte[]> buffered{};
    bool complete = false;
  };

  struct Outbound {
    std::deque<Message*> queue;
    Envelope envelope;
    Operation* running = nullptr;
    bool envelope_sent = false;
    uint64_t steps = 0;
  };

  struct Inbound {
    Envelope envelope;
    // This is null after an envelope, until a receive from this peer is open and the data can follow.
    Operation* running = nullptr;
    std::optional<std::list<Arrival>::iterator> arrival;
  };

  // The caller of these must hold the mutex. The steps return whether they made progress.
  Operation& start(const Call& call) { return backend_.start(call, signature_of(call)); }
  std::shared_ptr<Message> add(const Call& call, int tag);
  std::shared_ptr<Message> find(uint64_t ticket);
  void add_receive(Message& receive);
  bool step();
  bool step_outbound(int peer);
  bool step_inbound(int peer);
  void listen(int peer);
  bool accept(int peer);
  void match(Arrival& arrival, Message& receive);
  void deliver(std::list<Arrival>::iterator arrival);
  void finish(Message& message);
  std::string tag_advice(const Message& message) const;

  bool needs_progress() const override;
  void make_progress(Lock& lock, uint64_t overdue) override;

  HostBackend& backend_;
  NodeGroup& node_;
  Doorbell& doorbell_;
  std::map<uint64_t, std::shared_ptr<Message>> open_;
  std::map<uint64_t, std::shared_ptr<Message>> tickets_;
  std::list<Arrival> arrivals_;
  MatchQueue<Message*> unmatched_;                       // The receives that no message has matched yet.
  MatchQueue<std::list<Arrival>::iterator> unexpected_;  // The arrivals that no receive has matched yet.
  std::vector<Outbound> outbound_;
  std::vector<Inbound> inbound_;
  size_t waiters_ = 0;
};

}  // namespace anyccl::runtime

#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>

#include "runtime/progress/host_backend.hpp"

namespace anyccl::runtime {

// Tagged messages that finish in the background, on a back end that serves nothing else. Each is two plain sends: an
// envelope, and then the data. Any thread may use it. Those that wait do the work, and a helper thread does it while
// none waits.
class Mailbox {
 public:
  explicit Mailbox(HostBackend& backend);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  // A send or receive; the latter's peer may be ANYCCL_ANY_RANK. Returns its ticket.
  uint64_t post(const Call& call, int tag);
  // Whether wait() would return, or throw, at once.
  bool test(uint64_t ticket);
  // Returns the rank at the other end, and forgets the ticket.
  int wait(uint64_t ticket);
  bool has_waiters();

 private:
  class Waiter;

  struct Envelope {
    uint64_t count = 0;
    int32_t tag = 0;
    anyccl_dtype dtype = ANYCCL_U8;
  };

  struct Message {
    Call call;
    int tag = 0;
    uint64_t steps = 0;  // Grows whenever it comes closer to its end.
    bool done = false;
    bool awaited = false;
  };

  // A message whose envelope has been read. With no receive for it yet, its data is set aside, so that later ones can
  // pass.
  struct Arrival {
    int sender = 0;
    Envelope envelope;
    Message* taker = nullptr;
    std::unique_ptr<std::byte[]> aside{};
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
    Operation* running = nullptr;  // Null between an envelope and its data, until a receive from this peer is open.
    std::optional<std::list<Arrival>::iterator> arrival;
  };

  // These need the mutex. The steps return whether anything moved.
  Message& find(uint64_t ticket);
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

  void wake_helper();
  void help();

  HostBackend& backend_;
  Team& team_;
  Doorbell& doorbell_;
  std::mutex mutex_;
  std::condition_variable helper_news_;
  std::map<uint64_t, Message> messages_;
  std::list<Message*> unmatched_;  // Receives, oldest first.
  std::list<Arrival> arrivals_;
  std::vector<Outbound> outbound_;
  std::vector<Inbound> inbound_;
  size_t open_ = 0;
  size_t waiters_ = 0;
  enum class Helper { absent, idle, awake } helper_ = Helper::absent;
  bool closing_ = false;
};

}  // namespace anyccl::runtime

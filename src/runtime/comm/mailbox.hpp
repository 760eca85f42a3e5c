#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/backend/host_backend.hpp"
#include "runtime/comm/match_queue.hpp"

namespace anyccl::runtime {

// Tagged messages that finish in the background, on a back end that serves nothing else. Each message travels as two
// plain sends: an envelope, and then the data. Any thread may use a mailbox. The threads that wait do the work, and a
// progress thread does it while none waits.
class Mailbox {
 public:
  explicit Mailbox(HostBackend& backend);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  // Begins a send or a receive, and returns its ticket. The peer of a receive may be ANYCCL_ANY_RANK.
  uint64_t post(const Call& call, int tag);
  // Whether wait() would return, or throw, at once.
  bool test(uint64_t ticket);
  // Returns the rank at the other end, and forgets the ticket.
  int wait(uint64_t ticket);
  bool has_waiters();

 private:
  class Waiter;

  // A waiting thread holds the mutex for much of its time. If a signal handler on that thread calls the mailbox, this
  // refuses the call where a plain mutex would deadlock.
  class Mutex {
   public:
    void lock();
    // For a call that has held the mutex before, and so is known not to have interrupted its holder.
    void lock_again();
    void unlock();

   private:
    std::mutex mutex_;
    static constinit inline thread_local const Mutex* held = nullptr;
    const Mutex* held_before_ = nullptr;
  };

  struct Envelope {
    uint64_t count = 0;
    int32_t tag = 0;
    anyccl_dtype dtype = ANYCCL_U8;
  };

  struct Message {
    Call call;
    int tag = 0;
    uint64_t steps = 0;  // This grows whenever the message makes progress.
    bool done = false;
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

  void wake_progress_thread();
  void run_progress_thread();

  HostBackend& backend_;
  NodeGroup& node_;
  Doorbell& doorbell_;
  Mutex mutex_;
  std::condition_variable_any progress_thread_changed_;
  std::map<uint64_t, Message> messages_;
  std::list<Arrival> arrivals_;
  MatchQueue<Message*> unmatched_;                       // The receives that no message has matched yet.
  MatchQueue<std::list<Arrival>::iterator> unexpected_;  // The arrivals that no receive has matched yet.
  std::vector<Outbound> outbound_;
  std::vector<Inbound> inbound_;
  size_t open_ = 0;
  size_t waiters_ = 0;
  enum class ProgressThread { absent, idle, awake } progress_thread_ = ProgressThread::absent;
  bool closing_ = false;
};

}  // namespace anyccl::runtime

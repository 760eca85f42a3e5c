#include "runtime/comm/mailbox.hpp"

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

#include "base/scope_exit.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

using namespace std::chrono_literals;

// Two steps are enough to send a small message: one for its envelope, and one for its data.
constexpr int kStepsAtOnce = 2;
// This is more cells than a FIFO holds. So a message that a peer sent before it left is found before the peer counts as
// lost.
constexpr int kStepsPerAdvance = 16;

bool takes_from(const Call& receive, int sender) { return receive.peer == sender || receive.peer == ANYCCL_ANY_RANK; }

MemberSet candidates(const NodeGroup& node, int peer) {
  return peer == ANYCCL_ANY_RANK ? node.peers() : MemberSet::of(static_cast<size_t>(peer));
}

// A receive from any rank does not need a rank that has left in good order, unless that was the last one.
MemberSet required_among(const NodeGroup& node, const MemberSet& members) {
  MemberSet present = members;
  present.for_each([&](size_t member) {
    if (node.member(member).presence.load() == Presence::left) present.remove(member);
  });
  return present.empty() ? members : present;
}

}  // namespace

class Mailbox::Waiter final : public Operation {
 public:
  Waiter(Mailbox& mailbox, const Message& message) : Operation(mailbox.node_), mailbox_(mailbox), message_(message) {}

  Progress advance() override {
    const std::lock_guard lock(mailbox_.mutex_);
    for (int i = 0; i < kStepsPerAdvance; ++i) {
      const bool moved = !message_.done && mailbox_.step();
      if (message_.done) return Progress::done;
      peer_ = message_.call.peer;
      const uint64_t steps =
          message_.call.kind == ANYCCL_SEND ? mailbox_.outbound_[static_cast<size_t>(peer_)].steps : message_.steps;
      if (std::exchange(steps_, steps) != steps) return Progress::some;
      if (!moved) return Progress::none;
    }
    // Other messages are making progress. That must keep this thread awake, but must not put off its deadline.
    mailbox_.doorbell_.ring();
    return Progress::none;
  }

  MemberSet missing() const override { return candidates(node(), peer_); }
  MemberSet required() const override { return required_among(node(), missing()); }
  Doorbell* doorbell() const override { return &mailbox_.doorbell_; }

  void abandon() noexcept override {
    mailbox_.mutex_.lock_again();
    const std::lock_guard lock(mailbox_.mutex_, std::adopt_lock);
    mailbox_.step();
  }

 private:
  Mailbox& mailbox_;
  const Message& message_;
  int peer_ = ANYCCL_ANY_RANK;
  uint64_t steps_ = 0;
};

Mailbox::Mailbox(HostBackend& backend)
    : backend_(backend),
      node_(backend.node()),
      doorbell_(node_.member(node_.me()).doorbell),
      outbound_(node_.size()),
      inbound_(node_.size()) {
  for (size_t peer = 0; peer < node_.size(); ++peer) listen(static_cast<int>(peer));
}

void Mailbox::close() {
  Lock lock(mutex_);
  if (waiters_ != 0)
    fail(ANYCCL_INVALID_ARGUMENT, "mailbox_destroy: another thread is waiting on this mailbox; abort it first");
  // A receiver may be about to read the buffer of an unfinished send, which the caller is about to get back.
  if (std::ranges::any_of(outbound_, [](const Outbound& direction) { return !direction.queue.empty(); })) {
    node_.raise(aborted_fault(node_, "destroyed its mailbox in the middle of a send"));
    step();
  }
  for (const auto& [number, message] : open_) {
    message->failure = node_.faulted() ? node_.fault() : aborted_fault(node_, "destroyed its mailbox");
    message->done = true;
  }
  open_.clear();
  doorbell_.ring();
  stop_progress_thread(lock);
}

std::shared_ptr<Request> Mailbox::post(const Call& call, int tag) {
  const Lock lock(mutex_);
  return add(call, tag);
}

bool Mailbox::test(Request& request) {
  const Lock lock(mutex_);
  for (int i = 0; i < kStepsAtOnce && !request.done; ++i) step();
  if (request.done) return true;
  const MemberSet lost = node_.gone(required_among(node_, candidates(node_, request.call.peer)));
  if (!lost.empty() && !step() && !request.done) node_.raise(lost_fault(node_, lost));
  return request.done || node_.faulted();
}

void Mailbox::wait(Request& request) {
  const auto& message = static_cast<const Message&>(request);
  Lock lock(mutex_);
  if (message.done) return;
  ++waiters_;
  const base::ScopeExit leave([&] {
    if (!lock.owns_lock()) {
      mutex_.lock_again();
      lock = Lock(mutex_, std::adopt_lock);
    }
    --waiters_;
    if (!open_.empty()) wake_progress_thread(Urgency::after_delay);
  });
  lock.unlock();
  try {
    Waiter waiter(*this, message);
    run_to_completion(waiter);
  } catch (const Failure& failure) {
    lock.lock();
    throw Failure(failure.status(), failure.what() + (failure.status() == ANYCCL_TIMEOUT ? tag_advice(message) : ""),
                  failure.ranks());
  }
}

void Mailbox::set_callback(Request& /*request*/, Callback /*callback*/) {
  fail(ANYCCL_UNSUPPORTED, "request_set_callback: the request is a mailbox's");
}

uint64_t Mailbox::post_with_ticket(const Call& call, int tag) {
  const Lock lock(mutex_);
  const std::shared_ptr<Message> message = add(call, tag);
  tickets_.emplace(message->number, message);
  return message->number;
}

bool Mailbox::test(uint64_t ticket) {
  Lock lock(mutex_);
  const std::shared_ptr<Message> message = find(ticket);
  lock.unlock();
  return test(*message);
}

int Mailbox::wait(uint64_t ticket) {
  Lock lock(mutex_);
  const std::shared_ptr<Message> message = find(ticket);
  if (std::exchange(message->awaited, true))
    fail(ANYCCL_INVALID_ARGUMENT, "mailbox_wait: another thread is waiting for ticket ", ticket);
  // The ticket stays known during the wait, so that other threads can test it. That counts as waiting too.
  ++waiters_;
  lock.unlock();
  const base::ScopeExit forget([&] {
    mutex_.lock_again();
    lock = Lock(mutex_, std::adopt_lock);
    tickets_.erase(ticket);
    --waiters_;
    if (!open_.empty()) wake_progress_thread(Urgency::after_delay);
  });
  wait(*message);
  return message->call.peer;
}

std::shared_ptr<Mailbox::Message> Mailbox::add(const Call& call, int tag) {
  node_.throw_if_faulted();
  auto message = std::make_shared<Message>();
  message->call = call;
  message->tag = tag;
  message->number = node_.calls().add_point_to_point(signature_of(call), std::nullopt);
  node_.calls().mark_started(message->number);
  open_.emplace(message->number, message);
  ++posted_;
  if (call.kind == ANYCCL_SEND) {
    outbound_[static_cast<size_t>(call.peer)].queue.push_back(message.get());
    for (int i = 0; i < kStepsAtOnce; ++i) step_outbound(call.peer);
  } else {
    add_receive(*message);
  }
  if (!open_.empty()) {
    doorbell_.ring();
    node_.fault_on_error([&] { start_progress_thread(); });
    wake_progress_thread(Urgency::after_delay);
  }
  return message;
}

std::shared_ptr<Mailbox::Message> Mailbox::find(uint64_t ticket) {
  const auto entry = tickets_.find(ticket);
  if (entry == tickets_.end())
    fail(ANYCCL_INVALID_ARGUMENT, "ticket ", ticket, " is not from this mailbox, or has been waited for");
  return entry->second;
}

void Mailbox::add_receive(Message& receive) {
  const auto arrival = unexpected_.take(receive.call.peer, receive.tag);
  if (!arrival) return unmatched_.add(receive.call.peer, receive.tag, &receive);
  match(**arrival, receive);
  if ((*arrival)->complete) deliver(*arrival);
}

bool Mailbox::step() {
  bool moved = false;
  try {
    for (int peer = 0; peer < static_cast<int>(node_.size()) && !node_.faulted(); ++peer) {
      moved |= step_outbound(peer);
      moved |= step_inbound(peer);
    }
  } catch (const std::exception&) {
    node_.raise(current_failure());
  }
  if (node_.faulted()) {
    for (Outbound& direction : outbound_) {
      if (direction.running != nullptr) std::exchange(direction.running, nullptr)->abandon();
    }
  }
  return moved;
}

bool Mailbox::step_outbound(int peer) {
  Outbound& direction = outbound_[static_cast<size_t>(peer)];
  if (direction.queue.empty()) return false;
  Message& message = *direction.queue.front();
  if (direction.running == nullptr) {
    direction.envelope = {message.call.count, message.tag, message.call.dtype};
    const Call envelope{.kind = ANYCCL_SEND, .in = &direction.envelope, .count = sizeof(Envelope), .peer = peer};
    direction.running = &start(direction.envelope_sent ? message.call : envelope);
  }
  const Progress progress = direction.running->advance();
  if (progress == Progress::none) return false;
  ++direction.steps;
  if (progress == Progress::done) {
    direction.running = nullptr;
    direction.envelope_sent = !direction.envelope_sent;
    if (!direction.envelope_sent) {
      direction.queue.pop_front();
      finish(message);
    }
  }
  return true;
}

bool Mailbox::step_inbound(int peer) {
  Inbound& direction = inbound_[static_cast<size_t>(peer)];
  if (direction.running == nullptr && !accept(peer)) return false;
  const Progress progress = direction.running->advance();
  if (progress == Progress::none) return false;
  if (direction.arrival && (*direction.arrival)->receive != nullptr) ++(*direction.arrival)->receive->steps;
  if (progress == Progress::some) return true;

  direction.running = nullptr;
  if (const auto arrival = std::exchange(direction.arrival, std::nullopt)) {
    (*arrival)->complete = true;
    if ((*arrival)->receive != nullptr) deliver(*arrival);
    listen(peer);
  }
  return true;
}

void Mailbox::listen(int peer) {
  Inbound& direction = inbound_[static_cast<size_t>(peer)];
  direction.running =
      &start({.kind = ANYCCL_RECV, .out = &direction.envelope, .count = sizeof(Envelope), .peer = peer});
}

bool Mailbox::accept(int peer) {
  if (!unmatched_.has_any_for(peer)) return false;
  Inbound& direction = inbound_[static_cast<size_t>(peer)];
  const Envelope& envelope = direction.envelope;
  Arrival& arrival = **(direction.arrival = arrivals_.insert(arrivals_.end(), {peer, envelope}));
  Call data{.kind = ANYCCL_RECV, .count = envelope.count, .dtype = envelope.dtype, .peer = peer};
  if (const std::optional<Message*> receive = unmatched_.take(peer, envelope.tag)) {
    match(arrival, **receive);
    data.out = (*receive)->call.out;
  } else {
    unexpected_.add(peer, envelope.tag, *direction.arrival);
    arrival.buffered = std::make_unique_for_overwrite<std::byte[]>(data.bytes());
    data.out = arrival.buffered.get();
  }
  direction.running = &start(data);
  return true;
}

void Mailbox::match(Arrival& arrival, Message& receive) {
  receive.call.peer = arrival.sender;
  const Envelope& sent = arrival.envelope;
  if (sent.count != receive.call.count || sent.dtype != receive.call.dtype) {
    const int rank = node_.info().rank;
    const Call send{.kind = ANYCCL_SEND, .count = sent.count, .dtype = sent.dtype, .peer = rank};
    node_.raise_and_throw(
        pair_mismatch_fault(arrival.sender, describe(signature_of(send)), rank, describe(signature_of(receive.call))));
  }
  arrival.receive = &receive;
}

void Mailbox::deliver(std::list<Arrival>::iterator arrival) {
  Message& receive = *arrival->receive;
  if (arrival->buffered && receive.call.count != 0)
    std::memcpy(receive.call.out, arrival->buffered.get(), receive.call.bytes());
  arrivals_.erase(arrival);
  finish(receive);
}

void Mailbox::finish(Message& message) {
  const auto entry = open_.extract(message.number);
  message.done.store(true, std::memory_order_release);
  CallRecord& calls = node_.calls();
  calls.mark_finished(open_.empty() ? calls.queued() : open_.begin()->first - 1);
}

std::string Mailbox::tag_advice(const Message& message) const {
  constexpr size_t kMostTags = 8;
  std::set<std::string> tags;
  for (const Arrival& arrival : arrivals_) {
    if (arrival.receive == nullptr && takes_from(message.call, arrival.sender) && tags.size() < kMostTags)
      tags.insert(std::to_string(arrival.envelope.tag));
  }
  if (message.call.kind == ANYCCL_SEND || tags.empty()) return "";
  return base::concat(". Rank ", node_.info().rank, " waits for tag ", message.tag, ", but what has come has tag ",
                      base::join({tags.begin(), tags.end()}, ", "));
}

bool Mailbox::needs_progress() const { return !open_.empty() && waiters_ == 0 && !closing() && !node_.faulted(); }

// This has no deadline, because a receive may stay open for as long as nobody waits for it.
void Mailbox::make_progress(Lock& lock, uint64_t /*overdue*/) {
  while (needs_progress()) {
    const uint32_t armed = doorbell_.arm();
    const bool moved = step();
    lock.unlock();
    moved ? std::this_thread::yield() : doorbell_.sleep(armed, 1s);
    lock.lock();
  }
}

}  // namespace anyccl::runtime

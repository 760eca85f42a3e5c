#include "runtime/progress/mailbox.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/scope_exit.hpp"
#include "base/threads.hpp"
#include "runtime/team/faults.hpp"

namespace anyccl::runtime {
namespace {

using namespace std::chrono_literals;

// Most messages are waited for at once, and the helper would only get in their way.
constexpr auto kHelperDelay = 500us;
// Enough for a small message: its envelope, and its data.
constexpr int kStepsAtOnce = 2;
// More than a channel holds, so that what a peer sent before it left is found before its absence counts.
constexpr int kStepsPerLook = 16;

bool takes_from(const Call& receive, int sender) { return receive.root == sender || receive.root == ANYCCL_ANY_RANK; }

MemberSet candidates(const Team& team, int peer) {
  return peer == ANYCCL_ANY_RANK ? team.peers() : MemberSet::of(static_cast<size_t>(peer));
}

// A rank that has left in good order is no loss to a receive from any rank, unless it was the last.
MemberSet vital_among(const Team& team, const MemberSet& members) {
  MemberSet present = members;
  present.for_each([&](size_t member) {
    if (team.member(member).presence.load() == Presence::left) present.remove(member);
  });
  return present.empty() ? members : present;
}

}  // namespace

class Mailbox::Waiter final : public Operation {
 public:
  Waiter(Mailbox& mailbox, const Message& message) : Operation(mailbox.team_), mailbox_(mailbox), message_(message) {}

  Progress advance() override {
    const std::lock_guard lock(mailbox_.mutex_);
    for (int i = 0; i < kStepsPerLook; ++i) {
      const bool moved = !message_.done && mailbox_.step();
      if (message_.done) return Progress::done;
      peer_ = message_.call.root;
      const uint64_t steps =
          message_.call.kind == ANYCCL_SEND ? mailbox_.outbound_[static_cast<size_t>(peer_)].steps : message_.steps;
      if (std::exchange(steps_, steps) != steps) return Progress::some;
      if (!moved) return Progress::none;
    }
    // Other messages must keep this thread awake, but must not put off its deadline.
    mailbox_.doorbell_.ring();
    return Progress::none;
  }

  MemberSet missing() const override { return candidates(team(), peer_); }
  MemberSet vital() const override { return vital_among(team(), missing()); }
  Doorbell* doorbell() const override { return &mailbox_.doorbell_; }

  void abandon() noexcept override {
    const std::lock_guard lock(mailbox_.mutex_);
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
      team_(backend.team()),
      doorbell_(team_.member(team_.me()).doorbell),
      outbound_(team_.size()),
      inbound_(team_.size()) {
  for (size_t peer = 0; peer < team_.size(); ++peer) listen(static_cast<int>(peer));
}

Mailbox::~Mailbox() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  helper_news_.notify_all();
  doorbell_.ring();
  helper_news_.wait(lock, [&] { return helper_ == Helper::absent; });
  // A receiver may be about to read the caller's buffer.
  if (std::ranges::any_of(outbound_, [](const Outbound& lane) { return !lane.queue.empty(); })) {
    team_.raise(aborted_fault(team_, "destroyed its mailbox in the middle of a send"));
    step();
  }
}

uint64_t Mailbox::post(const Call& call, int tag) {
  const std::lock_guard lock(mutex_);
  team_.throw_if_faulted();
  const uint64_t ticket = team_.calls().add(signature_of(call)).number;
  team_.calls().mark_started(ticket);
  Message& message = messages_[ticket] = {call, tag};
  ++open_;
  if (call.kind == ANYCCL_SEND) {
    outbound_[static_cast<size_t>(call.root)].queue.push_back(&message);
    for (int i = 0; i < kStepsAtOnce; ++i) step_outbound(call.root);
  } else {
    add_receive(message);
  }
  if (open_ != 0) {
    doorbell_.ring();
    wake_helper();
  }
  return ticket;
}

bool Mailbox::test(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const Message& message = find(ticket);
  for (int i = 0; i < kStepsAtOnce && !message.done; ++i) step();
  if (message.done) return true;
  const MemberSet lost = team_.gone(vital_among(team_, candidates(team_, message.call.root)));
  if (!lost.empty() && !step() && !message.done) team_.raise(lost_fault(team_, lost));
  return message.done || team_.faulted();
}

int Mailbox::wait(uint64_t ticket) {
  std::unique_lock lock(mutex_);
  Message& message = find(ticket);
  if (std::exchange(message.awaited, true))
    fail(ANYCCL_INVALID_ARGUMENT, "mailbox_wait: another thread is waiting for ticket ", ticket);
  ++waiters_;
  const base::ScopeExit leave([&] {
    if (!lock.owns_lock()) lock.lock();
    --waiters_;
    // After a fault the queues may still point to it, but nothing reads them any more.
    messages_.erase(ticket);
    if (open_ != 0) helper_news_.notify_all();
  });
  lock.unlock();
  try {
    Waiter waiter(*this, message);
    drive(waiter);
  } catch (const Failure& failure) {
    lock.lock();
    throw Failure(failure.status(), failure.what() + (failure.status() == ANYCCL_TIMEOUT ? tag_advice(message) : ""),
                  failure.ranks());
  }
  return message.call.root;
}

bool Mailbox::has_waiters() {
  const std::lock_guard lock(mutex_);
  return waiters_ != 0;
}

Mailbox::Message& Mailbox::find(uint64_t ticket) {
  const auto entry = messages_.find(ticket);
  if (entry == messages_.end())
    fail(ANYCCL_INVALID_ARGUMENT, "ticket ", ticket, " is not from this mailbox, or has been waited for");
  return entry->second;
}

void Mailbox::add_receive(Message& receive) {
  const auto arrival = std::ranges::find_if(arrivals_, [&](const Arrival& early) {
    return early.taker == nullptr && early.envelope.tag == receive.tag && takes_from(receive.call, early.sender);
  });
  if (arrival == arrivals_.end()) return unmatched_.push_back(&receive);
  match(*arrival, receive);
  if (arrival->complete) deliver(arrival);
}

bool Mailbox::step() {
  bool moved = false;
  try {
    for (int peer = 0; peer < static_cast<int>(team_.size()) && !team_.faulted(); ++peer) {
      moved |= step_outbound(peer);
      moved |= step_inbound(peer);
    }
  } catch (const std::exception&) {
    team_.raise(current_failure());
  }
  if (team_.faulted()) {
    for (Outbound& lane : outbound_) {
      if (lane.running != nullptr) std::exchange(lane.running, nullptr)->abandon();
    }
  }
  return moved;
}

bool Mailbox::step_outbound(int peer) {
  Outbound& lane = outbound_[static_cast<size_t>(peer)];
  if (lane.queue.empty()) return false;
  Message& message = *lane.queue.front();
  if (lane.running == nullptr) {
    lane.envelope = {message.call.count, message.tag, message.call.dtype};
    const Call envelope{.kind = ANYCCL_SEND, .in = &lane.envelope, .count = sizeof(Envelope), .root = peer};
    lane.running = &backend_.start(lane.envelope_sent ? message.call : envelope);
  }
  const Progress progress = lane.running->advance();
  if (progress == Progress::none) return false;
  ++lane.steps;
  if (progress == Progress::done) {
    lane.running = nullptr;
    lane.envelope_sent = !lane.envelope_sent;
    if (!lane.envelope_sent) {
      lane.queue.pop_front();
      finish(message);
    }
  }
  return true;
}

bool Mailbox::step_inbound(int peer) {
  Inbound& lane = inbound_[static_cast<size_t>(peer)];
  if (lane.running == nullptr && !accept(peer)) return false;
  const Progress progress = lane.running->advance();
  if (progress == Progress::none) return false;
  if (lane.arrival && (*lane.arrival)->taker != nullptr) ++(*lane.arrival)->taker->steps;
  if (progress == Progress::some) return true;

  lane.running = nullptr;
  if (const auto arrival = std::exchange(lane.arrival, std::nullopt)) {
    (*arrival)->complete = true;
    if ((*arrival)->taker != nullptr) deliver(*arrival);
    listen(peer);
  }
  return true;
}

void Mailbox::listen(int peer) {
  Inbound& lane = inbound_[static_cast<size_t>(peer)];
  lane.running = &backend_.start({.kind = ANYCCL_RECV, .out = &lane.envelope, .count = sizeof(Envelope), .root = peer});
}

bool Mailbox::accept(int peer) {
  const auto from_peer = [&](const Message* receive) { return takes_from(receive->call, peer); };
  if (std::ranges::none_of(unmatched_, from_peer)) return false;
  Inbound& lane = inbound_[static_cast<size_t>(peer)];
  const Envelope& envelope = lane.envelope;
  Arrival& arrival = **(lane.arrival = arrivals_.insert(arrivals_.end(), {peer, envelope}));
  Call data{.kind = ANYCCL_RECV, .count = envelope.count, .dtype = envelope.dtype, .root = peer};
  const auto taker = std::ranges::find_if(
      unmatched_, [&](const Message* receive) { return from_peer(receive) && receive->tag == envelope.tag; });
  if (taker != unmatched_.end()) {
    match(arrival, **taker);
    data.out = (*taker)->call.out;
    unmatched_.erase(taker);
  } else {
    arrival.aside = std::make_unique_for_overwrite<std::byte[]>(data.bytes());
    data.out = arrival.aside.get();
  }
  lane.running = &backend_.start(data);
  return true;
}

void Mailbox::match(Arrival& arrival, Message& receive) {
  receive.call.root = arrival.sender;
  const Envelope& sent = arrival.envelope;
  if (sent.count != receive.call.count || sent.dtype != receive.call.dtype) {
    const int rank = team_.card().rank;
    const Call send{.kind = ANYCCL_SEND, .count = sent.count, .dtype = sent.dtype, .root = rank};
    team_.raise_and_throw(
        pair_mismatch_fault(arrival.sender, describe(signature_of(send)), rank, describe(signature_of(receive.call))));
  }
  arrival.taker = &receive;
}

void Mailbox::deliver(std::list<Arrival>::iterator arrival) {
  Message& receive = *arrival->taker;
  if (arrival->aside && receive.call.count != 0)
    std::memcpy(receive.call.out, arrival->aside.get(), receive.call.bytes());
  arrivals_.erase(arrival);
  finish(receive);
}

void Mailbox::finish(Message& message) {
  message.done = true;
  CallRecord& calls = team_.calls();
  uint64_t finished = --open_ == 0 ? calls.queued() : calls.finished();
  for (; finished < calls.queued(); ++finished) {
    const auto next = messages_.find(finished + 1);
    if (next != messages_.end() && !next->second.done) break;
  }
  calls.mark_finished(finished);
}

std::string Mailbox::tag_advice(const Message& message) const {
  constexpr size_t kMostTags = 8;
  std::set<std::string> tags;
  for (const Arrival& arrival : arrivals_) {
    if (arrival.taker == nullptr && takes_from(message.call, arrival.sender) && tags.size() < kMostTags)
      tags.insert(std::to_string(arrival.envelope.tag));
  }
  if (message.call.kind == ANYCCL_SEND || tags.empty()) return "";
  return base::concat(". Rank ", team_.card().rank, " waits for tag ", message.tag, ", but what has come has tag ",
                      base::join({tags.begin(), tags.end()}, ", "));
}

void Mailbox::wake_helper() {
  if (helper_ == Helper::idle) helper_news_.notify_all();
  if (helper_ != Helper::absent) return;
  try {
    base::start_background_thread("anyccl-mailbox", [this] { help(); });
  } catch (const std::exception&) {
    team_.raise_and_throw(current_failure());
  }
  helper_ = Helper::awake;
}

// It has no deadline: a receive may stay open for as long as nobody waits for it.
void Mailbox::help() {
  std::unique_lock lock(mutex_);
  const auto needed = [&] { return open_ != 0 && waiters_ == 0 && !closing_ && !team_.faulted(); };
  while (!closing_) {
    helper_ = Helper::awake;
    lock.unlock();
    std::this_thread::sleep_for(kHelperDelay);
    lock.lock();
    while (needed()) {
      const uint32_t bell = doorbell_.arm();
      const bool moved = step();
      lock.unlock();
      moved ? std::this_thread::yield() : doorbell_.sleep(bell, 1s);
      lock.lock();
    }
    helper_ = Helper::idle;
    if (!closing_) helper_news_.wait(lock);
  }
  helper_ = Helper::absent;
  helper_news_.notify_all();
}

}  // namespace anyccl::runtime

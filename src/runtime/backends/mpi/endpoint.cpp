#include "runtime/backends/mpi/endpoint.hpp"

#include <atomic>
#include <cstdlib>
#include <set>
#include <thread>

#include "base/fork.hpp"
#include "base/stopwatch.hpp"
#include "runtime/backends/mpi/library.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime::mpi {
namespace {

// The other hosts may still need this rank's answers, since the ranks of a job do not end at quite the same moment.
constexpr auto kWaitForEndpoints = std::chrono::milliseconds(400);

std::atomic<int> live_endpoints = 0;
std::optional<base::ProcessMark> endpoints_owner;

void end_background_use() {
  static std::atomic<bool> has_run = false;
  // No other thread can be inside MPI while this one holds the lock.
  if (endpoints_owner.value().forked_since() || ModuleLock::is_held_by_this_thread() || has_run.exchange(true)) return;
  for (base::Stopwatch stopwatch; live_endpoints.load() != 0 && stopwatch.read() < kWaitForEndpoints;)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  const ModuleLock lock;
  mark_ending();
}

}  // namespace

bool Endpoint::is_possible(const Module& module) {
  const ModuleLock lock;
  return module.version >= 3 && module.allows_threads();
}

Endpoint::Endpoint(std::shared_ptr<Context> context, std::vector<int> contexts)
    : context_(std::move(context)), contexts_(std::move(contexts)) {
  const ModuleLock lock;
  if (!endpoints_owner) {
    const Module& module = usable_module();
    endpoints_owner.emplace();
    check(module, "watch for MPI_Finalize", module.before_finish(end_background_use));
    std::atexit(end_background_use);
  }
  ++live_endpoints;
}

Endpoint::~Endpoint() {
  try {
    const auto unfinished = std::make_shared<std::list<Transfer>>(std::move(sends_));
    unfinished->splice(unfinished->end(), receives_);
    ModuleLock::run_when_released([&duplicate = context_->duplicate(), unfinished] {
      for (const Transfer& transfer : *unfinished) duplicate.keep_until_done(transfer.request, unfinished);
    });
  } catch (const std::exception& error) {
    log_line(error.what());
  }
  context_.reset();
  --live_endpoints;
}

const Module& Endpoint::usable_module() const {
  const Module& module = context_->duplicate().module();
  if (has_ended(module)) fail(ANYCCL_UNAVAILABLE, "MPI has been finalised");
  return module;
}

// A transfer that has failed has ended too. Its peer then seems not to answer.
bool Endpoint::is_done(Transfer& transfer) const {
  bool done = false;
  if (context_->duplicate().module().test(&transfer.request, &done) == 0) return done;
  transfer.message.bytes.clear();
  return true;
}

void Endpoint::send(Tag tag, Message message) {
  const ModuleLock lock;
  const Module& module = usable_module();
  sends_.remove_if([&](Transfer& transfer) { return is_done(transfer); });
  std::list<Transfer> begun;
  auto& [peer, bytes] = begun.emplace_back(Transfer{tag, std::move(message)}).message;
  check(module, "send",
        module.send(&context_->duplicate().comm(), bytes.data(), static_cast<int>(bytes.size()), peer,
                    tag_of(contexts_.at(static_cast<size_t>(peer)), tag), &begun.back().request));
  sends_.splice(sends_.end(), begun);
}

// A long message arrives only while its sender is running, so it must not hold up those of other peers.
std::optional<Endpoint::Message> Endpoint::receive(Tag tag) {
  const ModuleLock lock;
  const Module& module = usable_module();
  const Handle& comm = context_->duplicate().comm();
  const int own_tag = tag_of(context_->number(), tag);
  for (;;) {
    int peer = kAnyPeer;
    int count = 0;
    check(module, "look for a message", module.probe(&comm, own_tag, &peer, &count));
    if (peer == kAnyPeer) break;
    std::list<Transfer> begun;
    Transfer& transfer = begun.emplace_back(Transfer{tag, {peer, std::string(static_cast<size_t>(count), '\0')}});
    check(module, "receive",
          module.receive(&comm, transfer.message.bytes.data(), count, peer, own_tag, &transfer.request));
    receives_.splice(receives_.end(), begun);
  }
  std::set<int> tried;
  for (auto transfer = receives_.begin(); transfer != receives_.end(); ++transfer) {
    if (transfer->tag != tag || !tried.insert(transfer->message.peer).second || !is_done(*transfer)) continue;
    Message message = std::move(transfer->message);
    receives_.erase(transfer);
    return message;
  }
  return std::nullopt;
}

}  // namespace anyccl::runtime::mpi

#include "runtime/comm/communicator.hpp"

#include "base/scope_exit.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/log.hpp"
#include "runtime/comm/trace.hpp"
#include "runtime/norm/norm.hpp"
#include "runtime/symmetric/sentry.hpp"

namespace anyccl::runtime {

Communicator::Communicator(std::unique_ptr<Backend> backend, std::shared_ptr<const Recipe> recipe)
    : backend_(std::move(backend)),
      rank_(team().card().rank),
      size_(team().card().size),
      recipe_(std::move(recipe)),
      description_(backend_->description()) {
  log_line(base::concat("rank ", rank_, " of ", size_, " on ", backend_->device().name(), ": ", description_));
}

Communicator::~Communicator() {
  for (const std::shared_ptr<Sentry>& sentry : sentries()) sentry->stop();
  flush_trace();
}

void Communicator::keep_an_eye_on(const std::shared_ptr<Sentry>& sentry) {
  const std::lock_guard lock(sentries_mutex_);
  std::erase_if(sentries_, [](const std::weak_ptr<Sentry>& known) { return known.expired(); });
  sentries_.push_back(sentry);
  has_sentries_.store(true);
}

std::vector<std::shared_ptr<Sentry>> Communicator::sentries() const {
  std::vector<std::shared_ptr<Sentry>> live;
  if (!has_sentries_.load() || inherited()) return live;
  const std::lock_guard lock(sentries_mutex_);
  for (const std::weak_ptr<Sentry>& known : sentries_) {
    if (std::shared_ptr<Sentry> sentry = known.lock()) live.push_back(std::move(sentry));
  }
  return live;
}

void Communicator::check_health() const {
  for (const std::shared_ptr<Sentry>& sentry : sentries()) sentry->heed_report();
  if (!inherited()) backend_->heed_reports();
  team().throw_if_faulted();
}

void Communicator::submit(const Call& call) {
  check_not_inherited();
  team().throw_if_faulted();
  const BufferSizes sizes = check_call(call, rank_, size_);
  Backend& backend = backend_->route(call);
  backend.check(call, sizes);
  if (call.norm != nullptr) check_norm_possible(backend.device());
  if (Group::is_open()) return Group::current().add(*this, backend, call);
  if (is_transfer(call.kind) && call.root == rank_) {
    fail(ANYCCL_INVALID_ARGUMENT, traits(call.kind).name,
         ": the peer is this rank itself, which works only in a group with the other end");
  }
  const Turn turn(*this);
  if (tracing.load(std::memory_order_relaxed)) [[unlikely]] {
    run_traced(team(), call.name(), describe(signature_of(call)), [&] { backend.run(call); });
  } else {
    backend.run(call);
  }
  if (call.norm != nullptr) finish_norm(backend, call);
}

void Communicator::check_unused() const {
  if (busy_.load() || waiters_.load() != 0) refuse_second_thread();
}

void Communicator::wait(void* stream) {
  ++waiters_;
  const base::ScopeExit leave([&] { --waiters_; });
  if (tracing.load(std::memory_order_relaxed) && backend_->device().as_gpu() != nullptr) {
    run_traced(team(), "wait", "wait", [&] { backend_->wait(stream); });
  } else {
    backend_->wait(stream);
  }
  // A kernel that gives up leaves the stream idle too.
  if (has_sentries_.load()) check_health();
}

void Communicator::submit_uneven(Call call, const size_t* send_counts, const size_t* send_offsets,
                                 const size_t* recv_counts, const size_t* recv_offsets) {
  thread_local UnevenParts parts;  // Kept, so that repeated calls allocate nothing.
  const bool gathers = call.kind == ANYCCL_ALL_GATHER_V;
  parts.in.clear();
  if (!gathers) read_parts(call, "send_counts", send_counts, send_offsets, size_, parts.in);
  read_parts(call, gathers ? "counts" : "recv_counts", recv_counts, recv_offsets, size_, parts.out);
  call.count = gathers ? recv_counts[rank_] : 0;
  call.uneven = &parts;
  submit(call);
}

void Communicator::refuse_in_child() {
  fail(ANYCCL_INVALID_ARGUMENT, "this communicator belongs to the parent process; a forked child must create its own");
}

void Communicator::refuse_second_thread() {
  fail(ANYCCL_INVALID_ARGUMENT, "another call is under way on this communicator; use it from one thread at a time");
}

}  // namespace anyccl::runtime

#include "runtime/comm/communicator.hpp"

#include "base/scope_exit.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/log.hpp"
#include "runtime/comm/trace.hpp"

namespace anyccl::runtime {

Communicator::Communicator(std::unique_ptr<Backend> backend, std::shared_ptr<const Recipe> recipe)
    : backend_(std::move(backend)),
      rank_(team().card().rank),
      size_(team().card().size),
      recipe_(std::move(recipe)),
      description_(backend_->description()) {
  log_line(base::concat("rank ", rank_, " of ", size_, " on ", backend_->device().name(), ": ", description_));
}

Communicator::~Communicator() { flush_trace(); }

void Communicator::submit(const Call& call) {
  check_not_inherited();
  team().throw_if_faulted();
  backend_->check(call, check_call(call, rank_, size_));
  if (Group::is_open()) return Group::current().add(*this, call);
  if (is_transfer(call.kind) && call.root == rank_) {
    fail(ANYCCL_INVALID_ARGUMENT, traits(call.kind).name,
         ": the peer is this rank itself, which works only in a group with the other end");
  }
  const Turn turn(*this);
  if (tracing.load(std::memory_order_relaxed)) [[unlikely]] {
    return run_traced(team(), traits(call.kind).name, describe(signature_of(call)), [&] { backend_->run(call); });
  }
  backend_->run(call);
}

void Communicator::check_unused() const {
  if (busy_.load() || waiters_.load() != 0) refuse_second_thread();
}

void Communicator::wait(void* stream) {
  ++waiters_;
  const base::ScopeExit leave([&] { --waiters_; });
  if (tracing.load(std::memory_order_relaxed) && backend_->device().as_gpu() != nullptr) {
    return run_traced(team(), "wait", "wait", [&] { backend_->wait(stream); });
  }
  backend_->wait(stream);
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

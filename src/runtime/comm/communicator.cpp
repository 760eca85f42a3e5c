#include "runtime/comm/communicator.hpp"

#include "base/reused.hpp"
#include "base/scope_exit.hpp"
#include "runtime/comm/choose.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/run_call.hpp"
#include "runtime/comm/trace.hpp"
#include "runtime/core/log.hpp"
#include "runtime/monitor/fault_spread.hpp"
#include "runtime/node/faults.hpp"
#include "runtime/norm/norm.hpp"

namespace anyccl::runtime {

Communicator::Communicator(std::unique_ptr<Backend> backend, std::shared_ptr<const Config> config)
    : backend_(std::move(backend)),
      host_(dynamic_cast<HostBackend*>(backend_.get())),
      queued_(host_ == nullptr ? &dynamic_cast<QueuedBackend&>(*backend_) : nullptr),
      monitor_(queued_ != nullptr ? queued_->queue()->monitor()
                                  : std::make_shared<Monitor>(backend_->shared_node(), nullptr)),
      rank_(node().info().rank),
      size_(node().info().size),
      config_(std::move(config)),
      description_(backend_->description()) {
  log_line(base::concat("rank ", rank_, " of ", size_, " on ", backend_->device().name(), ": ", description_));
  // Between hosts, the back ends for CPUs find faults through their own messages.
  if (queued_ == nullptr || node().has_all_ranks()) return;
  const std::string& folder = config_->settings.rendezvous_dir;
  host_watch_ = cross_host::HostWatch::start(monitor_, base::mix(node().header().id, config_->generation),
                                             config_->settings.silence_timeout,
                                             folder.empty() ? nullptr : cross_host::make_folder_channel(folder));
}

void Communicator::set_channel(std::shared_ptr<cross_host::Channel> channel) const {
  if (host_watch_) host_watch_->set_channel(std::move(channel));
}

void Communicator::share_channel_with(const Communicator& child) const {
  if (host_watch_) child.set_channel(host_watch_->channel());
}

Communicator::~Communicator() {
  monitor_->on_communicator_destroyed();
  flush_trace();
}

void Communicator::submit(const Call& call) {
  check_not_inherited();
  node().throw_if_faulted();
  const BufferSizes sizes = check_call(call, rank_, size_);
  QueuedBackend* const queued = queued_ != nullptr ? &queued_->route(call, Group::is_open()) : nullptr;
  if (queued != nullptr) queued->check(call, sizes);
  if (call.norm != nullptr) check_norm_possible(backend_->device());
  if (Group::is_open()) return Group::current().add(*this, {host_, queued, call});
  refuse_message_to_self(call);
  const CallGuard guard(*this);
  const auto run = [&] { queued != nullptr ? run_call(*queued, call) : run_call(*host_, call); };
  if (tracing.load(std::memory_order_relaxed)) [[unlikely]] {
    run_traced(node(), call.name(), describe(signature_of(call)), run);
  } else {
    run();
  }
}

void Communicator::submit_uneven(Call call, const size_t* send_counts, const size_t* send_offsets,
                                 const size_t* recv_counts, const size_t* recv_offsets) {
  const base::Reused<UnevenParts> parts;
  submit(with_parts(call, send_counts, send_offsets, recv_counts, recv_offsets, *parts));
}

Call Communicator::with_parts(Call call, const size_t* send_counts, const size_t* send_offsets,
                              const size_t* recv_counts, const size_t* recv_offsets, UnevenParts& parts) const {
  const bool divides_in = traits(call.kind).in.per_rank;
  const bool divides_out = traits(call.kind).out.per_rank;
  parts.in.clear();
  parts.out.clear();
  if (divides_in) read_parts(call, divides_out ? "send_counts" : "counts", send_counts, send_offsets, size_, parts.in);
  if (divides_out) read_parts(call, divides_in ? "recv_counts" : "counts", recv_counts, recv_offsets, size_, parts.out);
  call.count = divides_in && divides_out ? 0 : (divides_in ? send_counts : recv_counts)[rank_];
  call.uneven = &parts;
  return call;
}

std::shared_ptr<Request> Communicator::post(const Call& call, Callback function) {
  Group::check_closed("post");
  if (host_ == nullptr) fail(ANYCCL_UNSUPPORTED, "post: the communicator is on a GPU, where every call is queued");
  check_call(call, rank_, size_);
  refuse_message_to_self(call);
  return posted_calls_->post(call, function);
}

void Communicator::refuse_message_to_self(const Call& call) const {
  if (is_point_to_point(call.kind) && call.peer == rank_) {
    fail(ANYCCL_INVALID_ARGUMENT, traits(call.kind).name,
         ": the peer is this rank itself, which works only in a group with the other end");
  }
}

void Communicator::wait(void* stream) {
  ++waiters_;
  const base::ScopeExit leave([&] { --waiters_; });
  if (tracing.load(std::memory_order_relaxed) && backend_->device().as_gpu() != nullptr) {
    run_traced(node(), "wait", "wait", [&] { backend_->wait(stream); });
  } else {
    backend_->wait(stream);
  }
  // A host back end knows nothing of the kernels that use a heap.
  if (host_ != nullptr) throw_known_fault();
}

void Communicator::abort() {
  ++aborts_;
  end_with(aborted_fault(node(), "called anyccl_comm_abort"));
  note_faults_told();
}

void Communicator::stop() {
  constexpr auto kAboutToFinish = std::chrono::milliseconds(100);
  constexpr auto kTimeToAbortLibrary = std::chrono::milliseconds(20);
  if (queued_ == nullptr) fail(ANYCCL_UNSUPPORTED, "comm_stop: the communicator is on the host");
  QueueWatch& queue = *queued_->queue();
  queue.hurry();
  // A thread that is inside a call may be blocked in the driver, with the tracker's mutex.
  if (busy_.load() || !queue.await_calls(kAboutToFinish)) end_with(stopped_fault(node(), suspects(node())));
  if (node().faulted() || queue.runs_unseen()) queued_->silence();
  monitor_->notice().release_after(kTimeToAbortLibrary);
  node().throw_if_faulted();
}

void Communicator::end_with(const Failure& fault) const {
  node().raise(fault);
  if (host_ != nullptr) host_->relay_fault();
}

void Communicator::throw_known_fault() const {
  if (!inherited()) {
    monitor_->poll_errors();
    if (host_ != nullptr) host_->listen_for_fault();
  }
  node().throw_if_faulted();
}

void Communicator::check_health() const {
  throw_known_fault();
  if (!inherited()) look_for_crashed_peers();
  node().throw_if_faulted();
}

void Communicator::look_for_crashed_peers() const {
  // Programs poll the status after each call, and looking takes system calls for each peer.
  const base::Clock::time_point now = base::Clock::now();
  if (now < next_look_.load()) return;
  const MemberSet crashed = node().crashed();
  if (crashed.empty()) return next_look_.store(now + kMonitorPeriod);
  // A process may end by _exit() just after its last call, which the others must be allowed to finish.
  bool finishing = false;
  for (size_t index = 0; index < node().size(); ++index) {
    const Member& member = node().member(index);
    finishing |= member.calls.finished() < member.calls.queued() && member.waiting_since.load() == 0 &&
                 node().gone(MemberSet::of(index)).empty();
  }
  if (!finishing || now - first_crash_seen(now) >= kLostAfter) end_with(crashed_fault(node(), crashed));
}

base::Clock::time_point Communicator::first_crash_seen(base::Clock::time_point now) const {
  base::Clock::time_point first{};
  return crash_seen_.compare_exchange_strong(first, now) ? now : first;
}

void Communicator::close() const {
  // A posted call sets `busy_` too, and clears it before it counts as finished.
  if ((!posted_calls_->has_unfinished() && busy_.load()) || waiters_.load() != 0) refuse_second_thread();
  posted_calls_->close();
}

void Communicator::register_buffer(void* buffer, size_t bytes) {
  if (queued_ != nullptr) queued_->register_buffer(buffer, bytes);
}

void Communicator::deregister_buffer(void* buffer) {
  if (queued_ != nullptr) queued_->deregister_buffer(buffer);
}

void Communicator::refuse_in_child() {
  fail(ANYCCL_INVALID_ARGUMENT, "this communicator belongs to the parent process; a forked child must create its own");
}

void Communicator::refuse_second_thread() {
  fail(ANYCCL_INVALID_ARGUMENT, "another call is under way on this communicator; use it from one thread at a time");
}

}  // namespace anyccl::runtime

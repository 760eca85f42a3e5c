#include "python/torch_bridge.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <list>
#include <mutex>
#include <new>
#include <tuple>

#include "adapter/bridge.hpp"
#include "anyccl/channel.h"
#include "python/requests.hpp"

namespace anyccl::python {
namespace {

class BridgedRequest final : public adapter::Request {
 public:
  BridgedRequest(anyccl_request* request, std::weak_ptr<void> owner) : request_(request, std::move(owner)) {}

  bool test() noexcept override { return request_.test(); }
  bool wait() noexcept override { return request_.wait(nullptr) == ANYCCL_OK && !may_have_pending_exception(); }
  PyObject* to_python() override { return nb::cast(request_, nb::rv_policy::copy).release().ptr(); }

 private:
  NativeRequest request_;
};

// It does not keep the communicators open, and holds no Python object, so any thread may destroy it.
class TorchBridge final : public adapter::Bridge {
 public:
  explicit TorchBridge(const NativeCommunicator& host) : host_(host.use()) {}
  TorchBridge(const TorchBridge&) = delete;
  TorchBridge& operator=(const TorchBridge&) = delete;
  // At exit the mailbox may outlast this, and still write to a buffer.
  ~TorchBridge() override {
    std::unique_lock lock(mutex_);
    prune(lock);
    if (!kept_.empty()) std::ignore = new (std::nothrow) std::list(std::move(kept_));
  }

  // Call this before the adapter gets the bridge.
  void set_mailbox(const NativeMailbox& mailbox) { mailbox_ = mailbox.use(); }
  // Call this at most once.
  void set_gpu(const NativeCommunicator& comm, int ordinal) {
    gpu_ = comm.use();
    gpu_faults_ = comm.fault_relay();
    gpu_ordinal_.store(ordinal, std::memory_order_release);
  }
  // While this is set, the host's collectives all go through Python.
  void divert(bool diverted) { diverted_ = diverted; }

  bool has_open_sends() {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(kept_, [](const Kept& kept) { return kept.sends && !kept.request->test(); });
  }

  bool run(const anyccl_call& call, int gpu) noexcept override {
    prune_now_and_then();
    if (gpu != kCpu) {
      if (gpu != gpu_ordinal_.load(std::memory_order_acquire)) return false;
      if (gpu_faults_ != nullptr && !gpu_faults_->knows_this_thread()) return false;
    }
    const std::shared_ptr<Communicator> comm = (gpu == kCpu ? host_ : gpu_).lock();
    if (comm == nullptr) return false;
    const WithoutGil released;
    if (anyccl_comm_lock(comm->get()) != ANYCCL_OK) return false;
    // Taking the lock has run the posted calls, one of which may have been refused or interrupted.
    const bool may_run = gpu != kCpu || (!diverted_ && !may_have_pending_exception());
    const bool ran = may_run && anyccl_submit(comm->get(), &call) == ANYCCL_OK;
    anyccl_comm_unlock(comm->get());
    return ran;
  }

  std::shared_ptr<adapter::Request> post(const anyccl_call& call, int tag) override {
    prune_now_and_then();
    anyccl_request* posted = nullptr;
    if (call.collective != ANYCCL_SEND && call.collective != ANYCCL_RECV) {
      const std::shared_ptr<Communicator> comm = host_.lock();
      if (comm == nullptr || diverted_) return nullptr;
      // Inside a callback, posting runs the call.
      if (without_gil([&] { return anyccl_post(comm->get(), &call, &posted); }) != ANYCCL_OK) return nullptr;
      return std::make_shared<BridgedRequest>(posted, host_);
    }
    const std::shared_ptr<Mailbox> mailbox = mailbox_.lock();
    if (mailbox == nullptr || anyccl_mailbox_post(mailbox->get(), &call, tag, &posted) != ANYCCL_OK) return nullptr;
    auto request = std::make_shared<BridgedRequest>(posted, mailbox_);
    if (call.collective == ANYCCL_SEND && !request->test()) add({request, nullptr, true});
    return request;
  }

  void keep(std::shared_ptr<adapter::Request> request, std::shared_ptr<void> buffers) override {
    add({std::move(request), std::move(buffers), false});
  }

 private:
  struct Kept {
    std::shared_ptr<adapter::Request> request;
    std::shared_ptr<void> buffers;
    bool sends;
  };

  // Finished requests are forgotten whenever the list has doubled, which takes linear time in all.
  void add(Kept kept) {
    std::unique_lock lock(mutex_);
    kept_.push_back(std::move(kept));
    keeps_any_ = true;
    if (kept_.size() > prune_above_) prune(lock);
  }

  // Otherwise the last few tensors would be kept for ever.
  void prune_now_and_then() noexcept {
    if (!keeps_any_.load(std::memory_order_relaxed)) return;
    std::unique_lock lock(mutex_);
    if (std::chrono::steady_clock::now() - pruned_at_ >= std::chrono::seconds(1)) prune(lock);
  }

  void prune(std::unique_lock<std::mutex>& lock) noexcept {
    std::list<Kept> finished;
    for (auto next = kept_.begin(); next != kept_.end();) {
      const auto kept = next++;
      if (kept->request->test()) finished.splice(finished.end(), kept_, kept);
    }
    prune_above_ = 2 * kept_.size();
    pruned_at_ = std::chrono::steady_clock::now();
    keeps_any_ = !kept_.empty();
    lock.unlock();  // Freeing a tensor may take the GIL.
  }

  std::weak_ptr<Communicator> host_;
  std::weak_ptr<Mailbox> mailbox_;
  std::weak_ptr<Communicator> gpu_;
  const FaultRelay* gpu_faults_ = nullptr;
  std::atomic<int> gpu_ordinal_ = kCpu;
  std::atomic<bool> diverted_ = false;
  std::mutex mutex_;
  std::list<Kept> kept_;
  std::atomic<bool> keeps_any_ = false;
  size_t prune_above_ = 0;
  std::chrono::steady_clock::time_point pruned_at_;
};

struct BridgeHandle {
  explicit BridgeHandle(const NativeCommunicator& host) : bridge(std::make_shared<TorchBridge>(host)) {}

  std::shared_ptr<TorchBridge> bridge;
};

nb::capsule capsule_of(const BridgeHandle& handle) {
  using Shared = std::shared_ptr<adapter::Bridge>;
  return {new Shared(handle.bridge), adapter::kBridgeCapsule,
          [](void* shared) noexcept { delete static_cast<Shared*>(shared); }};
}

}  // namespace

void define_torch_bridge(nb::module_& module) {
  using Self = BridgeHandle;
  nb::class_<Self>(module, "TorchBridge")
      .def(nb::init<const NativeCommunicator&>())
      .def("set_mailbox", [](Self& self, const NativeMailbox& mailbox) { self.bridge->set_mailbox(mailbox); })
      .def("set_gpu", [](Self& self, const NativeCommunicator& comm, int gpu) { self.bridge->set_gpu(comm, gpu); })
      .def("divert", [](Self& self, bool diverted) { self.bridge->divert(diverted); })
      .def("has_open_sends", [](Self& self) { return self.bridge->has_open_sends(); })
      .def("capsule", capsule_of);
  module.def("set_channel", [](const NativeCommunicator& comm, const nb::bytes& functions) {
    anyccl_channel channel{};
    std::memcpy(&channel, functions.data(), std::min(functions.size(), sizeof channel));
    check(anyccl_comm_set_channel(comm.use()->get(), &channel));
  });
}

}  // namespace anyccl::python

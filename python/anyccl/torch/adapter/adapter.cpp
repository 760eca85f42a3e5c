// A c10d::Backend in front of anyccl.torch's GroupCalls. anyccl/torch/_adapter.py compiles it for the user's PyTorch.
//
// It implements no collective. A call on plain tensors goes straight to libanyccl through the bridge, and every other
// call goes to the Python method of the same name.
#include <ATen/record_function.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "plain_call.hpp"
#include "shortcuts.hpp"
#include "store_channel.hpp"
#include "work.hpp"

namespace anyccl::adapter {
namespace {

using Lists = std::vector<Tensors>;
using Pointer = c10::intrusive_ptr<AdapterWork>;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

const Pointer& succeeded() {
  static const auto* const work = new Pointer(c10::make_intrusive<AdapterWork>());
  return *work;
}

class AdapterBackend final : public c10d::Backend {
 public:
  AdapterBackend(py::object calls, const py::capsule& bridge, int rank, int size, std::string name)
      : Backend(rank, size),
        calls_(std::move(calls)),
        bridge_(*bridge.get_pointer<std::shared_ptr<Bridge>>()),
        name_(std::move(name)) {}

  py::handle calls() const { return calls_.get(); }

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) override {
    return observed(!tensors.empty() && tensors[0].is_sparse() ? "sparse_all_reduce" : "all_reduce", tensors, [&] {
      Pointer work = in_place(ANYCCL_ALL_REDUCE, tensors, op_of(opts.reduceOp), 0, opts.asyncOp);
      return work ? work : forward("allreduce", tensors, opts);
    });
  }

  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& opts) override {
    return allreduce(tensors, opts);
  }

  WorkPointer allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& opts) override {
    return observed("all_reduce", tensors, [&] {
      Pointer work = in_place(ANYCCL_ALL_REDUCE, tensors, op_of(opts.reduceOp), 0, opts.asyncOp);
      return work ? work : forward("allreduce_coalesced", tensors, opts);
    });
  }

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) override {
    return observed("broadcast", tensors, [&] {
      Pointer work = in_place(ANYCCL_BROADCAST, tensors, ANYCCL_SUM, opts.rootRank, opts.asyncOp);
      return work ? work : forward("broadcast", tensors, opts);
    });
  }

  WorkPointer _allgather_base(at::Tensor& out, at::Tensor& in, const c10d::AllgatherOptions& opts) override {
    return observed("all_gather", in, [&] {
      Pointer work = submit({ANYCCL_ALL_GATHER, out, in}, opts.asyncOp);
      return work ? work : forward("all_gather_single", out, in, opts);
    });
  }

  WorkPointer allgather_into_tensor_coalesced(Tensors& outs, Tensors& ins,
                                              const c10d::AllgatherOptions& opts) override {
    if (outs.size() == 1 && ins.size() == 1) return _allgather_base(outs[0], ins[0], opts);
    return observed("all_gather", ins, [&] { return forward("all_gather_single_coalesced", outs, ins, opts); });
  }

  WorkPointer _reduce_scatter_base(at::Tensor& out, at::Tensor& in, const c10d::ReduceScatterOptions& opts) override {
    return observed("reduce_scatter", in, [&] {
      Pointer work = submit({ANYCCL_REDUCE_SCATTER, out, in, op_of(opts.reduceOp)}, opts.asyncOp);
      return work ? work : forward("reduce_scatter_single", out, in, opts);
    });
  }

  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outs, Tensors& ins,
                                              const c10d::ReduceScatterOptions& opts) override {
    if (outs.size() == 1 && ins.size() == 1) return _reduce_scatter_base(outs[0], ins[0], opts);
    return observed("reduce_scatter", ins, [&] { return forward("reduce_scatter_single_coalesced", outs, ins, opts); });
  }

  WorkPointer send(Tensors& tensors, int peer, int tag) override {
    return observed("send", tensors, [&] {
      Pointer work = message(ANYCCL_SEND, tensors, peer, tag);
      return work ? work : forward("send", tensors, peer, tag);
    });
  }

  WorkPointer recv(Tensors& tensors, int peer, int tag) override {
    return observed("recv", tensors, [&] {
      Pointer work = message(ANYCCL_RECV, tensors, peer, tag);
      return work ? work : forward("recv", tensors, peer, tag);
    });
  }

  WorkPointer recvAnysource(Tensors& tensors, int tag) override {
    return observed("recvAnySource", tensors, [&] {
      Pointer work = message(ANYCCL_RECV, tensors, ANYCCL_ANY_RANK, tag);
      return work ? work : forward("recv_anysource", tensors, tag);
    });
  }

  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& opts) override {
    return observed("reduce", tensors, [&] { return forward("reduce", tensors, opts); });
  }

  WorkPointer allgather(Lists& outs, Tensors& ins, const c10d::AllgatherOptions& opts) override {
    return observed("all_gather", ins, [&] { return forward("allgather", outs, ins, opts); });
  }

  WorkPointer allgather_coalesced(Lists& outs, Tensors& ins, const c10d::AllgatherOptions& opts) override {
    return observed("all_gather", ins, [&] { return forward("allgather_coalesced", outs, ins, opts); });
  }

  WorkPointer gather(Lists& outs, Tensors& ins, const c10d::GatherOptions& opts) override {
    return observed("gather", ins, [&] { return forward("gather", outs, ins, opts); });
  }

  WorkPointer scatter(Tensors& outs, Lists& ins, const c10d::ScatterOptions& opts) override {
    return observed("scatter", ins.empty() ? outs : ins[0], [&] { return forward("scatter", outs, ins, opts); });
  }

  WorkPointer reduce_scatter(Tensors& outs, Lists& ins, const c10d::ReduceScatterOptions& opts) override {
    return observed("reduce_scatter", ins.empty() ? outs : ins[0],
                    [&] { return forward("reduce_scatter", outs, ins, opts); });
  }

  WorkPointer alltoall_base(at::Tensor& out, at::Tensor& in, std::vector<int64_t>& out_rows, std::vector<int64_t>& rows,
                            const c10d::AllToAllOptions& opts) override {
    return observed("all_to_all", in, [&] { return forward("all_to_all_single", out, in, out_rows, rows, opts); });
  }

  WorkPointer alltoall(Tensors& outs, Tensors& ins, const c10d::AllToAllOptions& opts) override {
    return observed("all_to_all", ins, [&] { return forward("alltoall", outs, ins, opts); });
  }

  WorkPointer barrier(const c10d::BarrierOptions& opts) override {
    return observed("barrier", {}, [&] { return forward("barrier", opts); });
  }

  // This overrides a method that only newer releases have.
  WorkPointer gather_single(at::Tensor& out, at::Tensor& in, const c10d::GatherOptions& opts) {
    return observed("gather", in, [&] { return forward("gather_single", out, in, opts); });
  }

  void monitoredBarrier(const c10d::BarrierOptions& opts, bool /*wait_all_ranks*/) override {
    ask<void>("monitored_barrier", opts.timeout);
  }

  bool supportsCoalescing() const override { return ask<bool>("supports_coalescing"); }
  void startCoalescing() override {
    ask<void>("start_batch");
    coalescing_ = true;
  }
  WorkPointer endCoalescing() override {
    coalescing_ = false;
    return forward("end_batch");
  }

  bool supportsSplitting() const override { return true; }
  BackendPointer split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                       const c10::intrusive_ptr<Options>& opts) override {
    return ask<BackendPointer>("split", store, ranks, opts->group_name, opts->timeout);
  }

  bool supportsShrinking() const override { return true; }
  BackendPointer shrink(const std::vector<int64_t>& excluded, int flags,
                        const c10::intrusive_ptr<Options>& /*opts*/) override {
    return ask<BackendPointer>("shrink", excluded, flags);
  }

  // NOLINTNEXTLINE(readability-const-return-type): this is PyTorch's signature.
  const std::string getBackendName() const override { return name_; }
  c10::intrusive_ptr<Options> getBackendOptions() override {
    return c10::make_intrusive<Options>(name_, ask<std::chrono::milliseconds>("timeout"));
  }
  void setTimeout(std::chrono::milliseconds timeout) override { ask<void>("set_timeout", timeout); }
  void eagerConnectSingleDevice(at::Device device) override { ask<void>("runner", device); }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_made_; }
  void abort() override { ask<void>("abort"); }
  void shutdown() override { ask<void>("shutdown"); }

 private:
  template <class Start>
  WorkPointer observed(const char* function, at::TensorList inputs, Start start) {
    calls_made_.fetch_add(1, std::memory_order_relaxed);
    if (!at::hasCallbacks()) return start();
    auto event = c10::make_intrusive<Event>(name_ + ":" + function, inputs.vec());
    Pointer work = start();
    if (work && work != succeeded()) work->set_event(std::move(event));
    return work;
  }

  // These three return null if the call has to go through Python.
  Pointer submit(const PlainCall& plain, bool asynchronous, int tag = 0) {
    std::optional<anyccl_call> call = coalescing_ ? std::nullopt : plain.describe(size_);
    if (!call) return nullptr;
    const at::Device device = plain.in.device();
    if (asynchronous) {
      std::shared_ptr<Request> request = device.is_cpu() ? bridge_->post(*call, tag) : nullptr;
      if (request == nullptr) return nullptr;
      const bool is_message = plain.collective == ANYCCL_SEND || plain.collective == ANYCCL_RECV;
      return c10::make_intrusive<AdapterWork>(bridge_, std::move(request), plain.out, plain.in, is_message);
    }
    if (!device.is_cpu()) call->stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device).native_handle();
    return bridge_->run(*call, device.is_cpu() ? Bridge::kCpu : device.index()) ? succeeded() : nullptr;
  }

  Pointer in_place(anyccl_collective collective, const Tensors& tensors, std::optional<anyccl_op> op, int64_t root,
                   bool asynchronous) {
    return tensors.size() == 1 ? submit({collective, tensors[0], tensors[0], op, root}, asynchronous) : nullptr;
  }

  Pointer message(anyccl_collective collective, const Tensors& tensors, int peer, int tag) {
    return tensors.size() == 1 ? submit({collective, tensors[0], tensors[0], ANYCCL_SUM, peer}, true, tag) : nullptr;
  }

  // The arguments are copied, because a traceback may keep them.
  template <class... Arguments>
  Pointer forward(const char* method, const Arguments&... arguments) {
    const InPython in_python;
    py::object work = calls().attr(method)(Arguments(arguments)...);
    return work.is_none() ? nullptr : c10::make_intrusive<AdapterWork>(std::move(work));
  }

  template <class Answer, class... Arguments>
  Answer ask(const char* method, const Arguments&... arguments) const {
    const InPython in_python;
    const py::object answer = calls().attr(method)(Arguments(arguments)...);
    if constexpr (!std::is_void_v<Answer>) return answer.is_none() ? Answer() : answer.template cast<Answer>();
  }

  Shared calls_;
  std::shared_ptr<Bridge> bridge_;
  std::string name_;
  std::atomic<bool> coalescing_ = false;
  std::atomic<uint64_t> calls_made_ = 0;
};

}  // namespace
}  // namespace anyccl::adapter

PYBIND11_MODULE(anyccl_adapter, module) {
  using namespace anyccl::adapter;
  py::class_<AdapterWork, c10d::Work, Pointer>(module, "Work")
      // Converting PyTorch's default for the timeout takes longer than the rest of a wait.
      .def("wait", [](AdapterWork& self) { return self.wait(kNoTimeout); })
      .def("wait", &AdapterWork::wait, py::arg("timeout"), py::call_guard<py::gil_scoped_release>())
      // PyTorch's own forms of these cannot give an exception to Python, or warn that they are deprecated.
      .def("exception", [](const AdapterWork& self) { return self.python().attr("exception")(); })
      .def("is_success", &AdapterWork::isSuccess)
      .def("source_rank", &AdapterWork::sourceRank);
  // While this object lives, a blocking call need not make one.
  module.attr("SUCCEEDED") = succeeded();

  py::class_<StoreChannel, std::shared_ptr<StoreChannel>>(module, "StoreChannel")
      .def(py::init<std::string, uint16_t, int>())
      .def("close", &StoreChannel::close)
      // The bytes of an anyccl_channel, whose `release` may be called once.
      .def("functions", [](StoreChannel& self) {
        const anyccl_channel channel = self.functions();
        return py::bytes(reinterpret_cast<const char*>(&channel), sizeof channel);
      });

  py::class_<AdapterBackend, c10d::Backend, c10::intrusive_ptr<AdapterBackend>>(module, "Backend")
      .def(py::init<py::object, const py::capsule&, int, int, std::string>())
      .def_property_readonly("calls", &AdapterBackend::calls)
      .def_property_readonly("options",
                             [](const AdapterBackend& self) -> py::object { return self.calls().attr("options"); })
      .def("_set_default_timeout", &AdapterBackend::setTimeout);

  Shortcuts<AdapterBackend>::define(module);
}

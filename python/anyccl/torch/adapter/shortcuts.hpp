// Does in C++ what the Python code of dist.all_reduce, dist.send and dist.recv does for a plain tensor on one of our
// groups. For a small tensor, that code takes longer than the call itself. anyccl/torch/_shortcuts.py installs these.
//
// A shortcut calls the same method of the process group as PyTorch would, so the dispatcher, and with it every dispatch
// mode, tracer and profiler, sees the same call. In any other case it does nothing and returns NotImplemented.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/autograd/python_variable.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "plain_call.hpp"
#include "work.hpp"

namespace anyccl::adapter {

template <class OurBackend>
class Shortcuts {
 public:
  static void define(py::module_& module) {
    const auto self = std::make_shared<const Shortcuts>();
    const py::arg_v group = py::arg("group") = py::none();
    const py::arg_v tag = py::arg("tag") = 0;
    module.def(
        "all_reduce",
        [self](py::handle tensor, c10d::ReduceOp::RedOpType op, py::handle group, bool async_op) {
          return self->all_reduce(tensor, op, group, async_op);
        },
        py::arg("tensor"), py::arg("op") = c10d::ReduceOp::SUM, group, py::arg("async_op") = false);
    module.def(
        "send",
        [self](py::handle tensor, int dst, py::handle group, int tag) {
          return self->transfer(&c10d::ProcessGroup::send, tensor, dst, group, tag) ? py::none() : declined();
        },
        py::arg("tensor"), py::arg("dst"), group, tag);
    module.def(
        "recv",
        [self](py::handle tensor, int src, py::handle group, int tag) {
          return self->transfer(&c10d::ProcessGroup::recv, tensor, src, group, tag) ? py::int_(src) : declined();
        },
        py::arg("tensor"), py::arg("src"), group, tag);
    // pybind11 tries this overload if the arguments do not fit the first as they are.
    for (const char* name : {"all_reduce", "send", "recv"})
      module.def(name, [](const py::args&, const py::kwargs&) { return declined(); });
  }

 private:
  using Transfer = c10::intrusive_ptr<c10d::Work> (c10d::ProcessGroup::*)(Tensors&, int, int);

  static py::object declined() { return py::reinterpret_borrow<py::object>(Py_NotImplemented); }

  py::object all_reduce(py::handle tensor, c10d::ReduceOp::RedOpType op, py::handle given_group, bool async_op) const {
    const py::object world = c10d_.attr(world_);
    const py::object group = given_group.is_none() ? world.attr(default_group_) : given_group.cast<py::object>();
    c10d::ProcessGroup* const ours = group_for(tensor, group);
    c10d::AllreduceOptions options;
    options.reduceOp.op_ = op;
    options.asyncOp = async_op;
    // Inside its coalescing manager, PyTorch only makes a list of the calls.
    if (ours == nullptr || !op_of(options.reduceOp) || py::len(world.attr(coalescing_groups_)) != 0) return declined();

    Tensors tensors{THPVariable_Unpack(tensor.ptr())};
    c10::intrusive_ptr<c10d::Work> work;
    {
      const py::gil_scoped_release released;
      work = ours->allreduce(tensors, options);
      if (work && !async_op) work->wait();
    }
    return async_op ? py::cast(work) : py::none();
  }

  // `rank` is the peer's rank in the default group. Returns false if it has done nothing.
  bool transfer(Transfer start, py::handle tensor, int rank, py::handle given_group, int tag) const {
    const py::object world = c10d_.attr(world_);
    const py::object everyone = world.attr(default_group_);
    const py::handle group = given_group.is_none() ? py::handle(everyone) : given_group;
    c10d::ProcessGroup* const ours = group_for(tensor, group);
    if (ours == nullptr) return false;
    const std::optional<int> peer = group.is(everyone) ? rank : rank_in(world, group, rank);
    if (!peer || *peer == ours->getRank()) return false;

    Tensors tensors{THPVariable_Unpack(tensor.ptr())};
    const py::gil_scoped_release released;
    if (const auto work = (ours->*start)(tensors, *peer, tag)) work->wait();
    return true;
  }

  // Returns null unless we serve the tensor in that group, and no subclass or mode could override a function for them.
  c10d::ProcessGroup* group_for(py::handle object, py::handle group) const {
    if (!py::type::handle_of(group).is(group_type_) || !THPVariable_CheckExact(object.ptr()) ||
        at::impl::torch_function_mode_enabled())
      return nullptr;
    const at::Tensor& tensor = THPVariable_Unpack(object.ptr());
    if (!is_plain(tensor) || !dtype_of(tensor)) return nullptr;
    auto* const native = group.cast<c10d::ProcessGroup*>();
    try {
      return dynamic_cast<OurBackend*>(native->getBackend(tensor.device().type()).get()) != nullptr ? native : nullptr;
    } catch (const c10::Error&) {  // The group has no back end for that type of device.
      return nullptr;
    }
  }

  std::optional<int> rank_in(const py::object& world, py::handle group, int rank) const {
    const py::dict groups = world.attr(ranks_of_groups_);
    if (!groups.contains(group)) return std::nullopt;
    const py::dict ranks = groups[group];
    const py::int_ key(rank);
    return ranks.contains(key) ? std::optional(ranks[key].cast<int>()) : std::nullopt;
  }

  // Python finds an attribute faster by an interned name.
  static py::str interned(const char* name) { return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(name)); }

  py::object c10d_ = py::module_::import("torch.distributed.distributed_c10d");
  py::object group_type_ = py::type::of<c10d::ProcessGroup>();
  py::str world_ = interned("_world");
  py::str default_group_ = interned("default_pg");
  py::str coalescing_groups_ = interned("pg_coalesce_state");
  py::str ranks_of_groups_ = interned("pg_group_ranks");
};

}  // namespace anyccl::adapter

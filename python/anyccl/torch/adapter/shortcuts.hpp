// Does in C++ what the Python code of dist.all_reduce, dist.send and dist.recv does for a plain tensor on one of our
// groups. For a small tensor, that code takes longer than the call itself. anyccl/torch/_shortcuts.py installs these.
//
// A shortcut calls the same C++ method of the process group as PyTorch would, so the dispatcher, and with it every
// dispatch mode, tracer and profiler, sees the same call. If a call is unusual in any way, or if the program has
// replaced a function that it would go through, the shortcut does nothing and returns NotImplemented.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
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
        [self](py::handle tensor, py::handle dst, py::handle group, int tag) {
          return self->transfer(self->send_, tensor, dst, group, tag) ? py::none() : declined();
        },
        py::arg("tensor"), py::arg("dst"), group, tag);
    module.def(
        "recv",
        [self](py::handle tensor, py::handle src, py::handle group, int tag) {
          return self->transfer(self->recv_, tensor, src, group, tag) ? src.cast<py::object>() : declined();
        },
        py::arg("tensor"), py::arg("src"), group, tag);
    // pybind11 tries this overload if the arguments do not fit the first.
    for (const char* name : {"all_reduce", "send", "recv"})
      module.def(name, [](const py::args&, const py::kwargs&) { return declined(); });
  }

 private:
  struct Direction {
    c10::intrusive_ptr<c10d::Work> (c10d::ProcessGroup::*start)(Tensors&, int, int);
    py::str method;    // The name of `start` in Python.
    py::str function;  // The function through which PyTorch calls it.
  };

  static py::object declined() { return py::reinterpret_borrow<py::object>(Py_NotImplemented); }

  py::object all_reduce(py::handle tensor, c10d::ReduceOp::RedOpType op, py::handle given_group, bool async_op) const {
    const py::object world = c10d_.attr(world_);
    const py::object group = given_group.is_none() ? world.attr(default_group_) : given_group.cast<py::object>();
    c10d::ProcessGroup* const ours = group_for(tensor, group, allreduce_);
    c10d::AllreduceOptions options;
    options.reduceOp.op_ = op;
    options.asyncOp = async_op;
    // Inside its coalescing manager, PyTorch only makes a list of the calls.
    if (ours == nullptr || !op_of(options.reduceOp) || py::len(world.attr(coalescing_groups_)) != 0) return declined();

    Tensors tensors{THPVariable_Unpack(tensor.ptr())};
    c10::intrusive_ptr<c10d::Work> work;
    {
      const py::gil_scoped_release released;
      work = dispatch(tensors[0], [&] { return ours->allreduce(tensors, options); });
      if (work && !async_op) work->wait();
    }
    return async_op ? py::cast(work) : py::none();
  }

  // `rank` is the peer's rank in the default group. Returns false if it has done nothing.
  bool transfer(const Direction& direction, py::handle tensor, py::handle rank, py::handle given_group, int tag) const {
    if (!PyLong_CheckExact(rank.ptr()) || !is_pytorchs_own(direction.function)) return false;
    const py::object world = c10d_.attr(world_);
    const py::object everyone = world.attr(default_group_);
    const py::handle group = given_group.is_none() ? py::handle(everyone) : given_group;
    c10d::ProcessGroup* const ours = group_for(tensor, group, direction.method);
    if (ours == nullptr) return false;
    int overflow = 0;
    const long peer =
        group.is(everyone) ? PyLong_AsLongAndOverflow(rank.ptr(), &overflow) : rank_in(world, group, rank);
    // It is left to PyTorch to refuse a peer that is not in the group, or is this rank itself.
    if (peer < 0 || peer >= ours->getSize() || peer == ours->getRank()) return false;

    Tensors tensors{THPVariable_Unpack(tensor.ptr())};
    const py::gil_scoped_release released;
    const auto work =
        dispatch(tensors[0], [&] { return (ours->*direction.start)(tensors, static_cast<int>(peer), tag); });
    if (work) work->wait();
    return true;
  }

  // Autograd has nothing to do for most tensors, but would take a quarter of a small call's time to find that out.
  template <class Call>
  static c10::intrusive_ptr<c10d::Work> dispatch(const at::Tensor& tensor, Call call) {
    if (tensor.requires_grad() || c10::impl::TorchDispatchModeTLS::any_modes_set()) return call();
    const at::AutoDispatchBelowAutograd guard;
    return call();
  }

  // Returns null unless we serve the tensor in that group, and nothing could override the method or a function above
  // it.
  c10d::ProcessGroup* group_for(py::handle object, py::handle group, const py::str& method) const {
    if (!py::type::handle_of(group).is(group_type_) || !is_pytorchs_own(get_default_group_)) return nullptr;
    // pybind11 gives its methods this type, which no function in Python has.
    if (!PyInstanceMethod_Check(group_methods_[method].ptr())) return nullptr;
    if (!THPVariable_CheckExact(object.ptr()) || at::impl::torch_function_mode_enabled()) return nullptr;
    const at::Tensor& tensor = THPVariable_Unpack(object.ptr());
    if (!is_plain(tensor) || !dtype_of(tensor)) return nullptr;
    auto* const native = group.cast<c10d::ProcessGroup*>();
    try {
      return dynamic_cast<OurBackend*>(native->getBackend(tensor.device().type()).get()) != nullptr ? native : nullptr;
    } catch (const c10::Error&) {  // The group has no back end for that type of device.
      return nullptr;
    }
  }

  bool is_pytorchs_own(const py::str& name) const {
    const py::object function = py::getattr(c10d_, name, py::none());
    return PyFunction_Check(function.ptr()) && PyFunction_GetGlobals(function.ptr()) == PyModule_GetDict(c10d_.ptr());
  }

  // Returns -1 if the group lacks that rank.
  int rank_in(const py::object& world, py::handle group, py::handle rank) const {
    const py::dict groups = world.attr(ranks_of_groups_);
    if (!groups.contains(group)) return -1;
    const py::dict ranks = groups[group];
    return ranks.contains(rank) ? ranks[rank].cast<int>() : -1;
  }

  // Python finds an attribute faster by an interned name.
  static py::str interned(const char* name) { return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(name)); }

  py::object c10d_ = py::module_::import("torch.distributed.distributed_c10d");
  py::object group_type_ = py::type::of<c10d::ProcessGroup>();
  py::object group_methods_ = group_type_.attr("__dict__");
  py::str allreduce_ = interned("allreduce");
  Direction send_{&c10d::ProcessGroup::send, interned("send"), interned("isend")};
  Direction recv_{&c10d::ProcessGroup::recv, interned("recv"), interned("irecv")};
  py::str get_default_group_ = interned("_get_default_group");
  py::str world_ = interned("_world");
  py::str default_group_ = interned("default_pg");
  py::str coalescing_groups_ = interned("pg_coalesce_state");
  py::str ranks_of_groups_ = interned("pg_group_ranks");
};

}  // namespace anyccl::adapter

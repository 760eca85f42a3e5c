// The Work that PyTorch gets for a call.
#pragma once

#include <c10/core/SafePyObject.h>
#include <pybind11/chrono.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/csrc/utils/pybind.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "bridge.hpp"

namespace anyccl::adapter {

using Tensors = std::vector<at::Tensor>;

// A Python object that any thread may drop.
class Shared {
 public:
  explicit Shared(py::object object) : object_(object.release().ptr(), getPyInterpreter()) {}
  py::handle get() const { return object_.ptr(getPyInterpreter()); }

 private:
  c10::SafePyObject object_;
};

// Holds the GIL. A signal handler that has interrupted a call leaves its exception pending, and this throws it.
class InPython {
 public:
  InPython() {
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  }

 private:
  py::gil_scoped_acquire gil_;
};

// A call in the profiler. c10d::Work knows how to show one that may end on another thread.
class Event final : public c10d::Work {
 public:
  Event(const std::string& title, const Tensors& inputs) : Work(-1, c10d::OpType::UNKNOWN, title.c_str(), inputs) {}
  ~Event() override { end(); }

  void end() { finish(); }
};

// Waiting for a request that succeeds needs no Python. All else is left to one of the Work classes of anyccl.torch.
class AdapterWork final : public c10d::Work {
 public:
  // A call that has already succeeded.
  AdapterWork() = default;
  explicit AdapterWork(py::object work) : python_(std::make_unique<Shared>(std::move(work))) {}
  AdapterWork(std::shared_ptr<Bridge> bridge, std::shared_ptr<Request> request, at::Tensor out, at::Tensor in,
              bool is_message)
      : bridge_(std::move(bridge)),
        request_(std::move(request)),
        out_(std::move(out)),
        in_(std::move(in)),
        is_message_(is_message) {}

  ~AdapterWork() override {
    if (request_ != nullptr && !request_->test())
      bridge_->keep(request_, std::make_shared<Tensors>(Tensors{out_, in_}));
  }

  void set_event(c10::intrusive_ptr<Event> event) { event_ = std::move(event); }

  bool isCompleted() override {
    if (request_ != nullptr) return request_->test();
    return python_ == nullptr || ask<bool>("is_completed");
  }

  bool wait(std::chrono::milliseconds timeout) override {
    const bool succeeded = request_ != nullptr ? timeout == kNoTimeout && request_->wait() : python_ == nullptr;
    if (!succeeded) ask<bool>("wait", timeout);
    if (event_) event_->end();
    Work::synchronize();  // This takes the call off the list of those that compiled graphs wait for.
    return true;
  }

  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  bool isSuccess() const override { return ask<bool>("is_success"); }
  int sourceRank() const override { return ask<int>("source_rank"); }
  Tensors result() override { return request_ != nullptr ? Tensors{out_} : ask<Tensors>("result"); }

  // A future that Python made holds a Python list, where DDP's built-in hooks need a list of tensors.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const auto future = ask<std::shared_ptr<torch::jit::PythonFutureWrapper>>("get_future")->fut;
    const auto convert = [result = result(), event = event_](c10::ivalue::Future& source) {
      if (event) event->end();
      if (source.hasError()) std::rethrow_exception(source.exception_ptr());
      return c10::IValue(result);
    };
    return future->then(convert, c10::ListType::ofTensors());
  }

  // It needs the GIL.
  py::object python() const {
    if (python_ != nullptr) return py::reinterpret_borrow<py::object>(python_->get());
    const py::module_ works = py::module_::import("anyccl.torch._backend");
    if (request_ == nullptr) return works.attr("DONE");
    const auto request = py::reinterpret_steal<py::object>(request_->to_python());
    py::object work = works.attr("work_of_request")(request, out_, is_message_);
    // Another thread may have come first while that ran.
    if (python_ == nullptr) python_ = std::make_unique<Shared>(std::move(work));
    return py::reinterpret_borrow<py::object>(python_->get());
  }

 private:
  template <class Answer, class... Arguments>
  Answer ask(const char* method, const Arguments&... arguments) const {
    const InPython in_python;
    return python().attr(method)(arguments...).template cast<Answer>();
  }

  std::shared_ptr<Bridge> bridge_;
  std::shared_ptr<Request> request_;
  at::Tensor out_;
  at::Tensor in_;
  bool is_message_ = false;
  mutable std::unique_ptr<Shared> python_;
  c10::intrusive_ptr<Event> event_;
};

}  // namespace anyccl::adapter

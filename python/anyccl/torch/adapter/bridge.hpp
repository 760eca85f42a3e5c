// What the adapter, which is compiled for the user's PyTorch, needs from anyccl's own module. The two share only this.
#pragma once

#include <Python.h>

#include <memory>

#include "anyccl/anyccl.h"

namespace anyccl::adapter {

// The name of the capsule that points to a std::shared_ptr<Bridge>.
constexpr const char* kBridgeCapsule = "anyccl.bridge";

class Request {
 public:
  virtual ~Request() = default;

  virtual bool test() noexcept = 0;
  // Returns false if the call has failed. The Python object then raises its error, unless a signal handler's exception
  // is pending.
  virtual bool wait() noexcept = 0;
  // Returns a new anyccl._native.Request for the same call. It needs the GIL.
  virtual PyObject* to_python() = 0;
};

// The short way from a process group to its communicators, for tensors that need no preparation. Nothing here needs
// the GIL. A call that returns false or null must be made again in Python, which either can do it or knows how to raise
// its error.
class Bridge {
 public:
  static constexpr int kCpu = -1;

  virtual ~Bridge() = default;

  // `gpu` is the ordinal of the buffers' GPU, or kCpu.
  virtual bool run(const anyccl_call& call, int gpu) noexcept = 0;
  // Starts a collective or a tagged message on the host.
  virtual std::shared_ptr<Request> post(const anyccl_call& call, int tag) = 0;
  // Keeps the buffers of a call that the program has lost interest in, until it has finished.
  virtual void keep(std::shared_ptr<Request> request, std::shared_ptr<void> buffers) = 0;
};

}  // namespace anyccl::adapter

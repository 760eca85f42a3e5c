#pragma once

#include "runtime/comm/backend.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {

// A back end whose calls are operations that the calling thread drives.
class HostBackend : public Backend {
 public:
  using Backend::Backend;

  // At a time, one collective may be under way, and one send to and one receive from each peer. The operation belongs
  // to the back end, and keeps a copy of `call`.
  virtual Operation& start(const Call& call) = 0;

  void run(const Call& call) final;
  GroupRunner& group_runner() final;
  void wait(void* /*stream*/) final { team().throw_if_faulted(); }
};

}  // namespace anyccl::runtime

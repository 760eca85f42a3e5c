#pragma once

#include "runtime/node/node_group.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace anyccl::runtime {

// The threads over which a rank spreads a large call. They are either the program's, or a pool of anyccl's own.
//
// A rank keeps no more of them busy than its share of the CPUs that they may run on, and of its CPU quota. The
// program's pool is borrowed whole or not at all, because an OpenMP runtime wakes its whole team for any number of
// tasks.
class RankThreads {
 public:
  RankThreads(NodeGroup& node, const ThreadPolicy& policy) : node_(node), policy_(policy) {}

  const ThreadPolicy& policy() const { return policy_; }

  // Returns how many threads a call on this thread can use now. That is at least 1.
  size_t available();

  // Calls task(index) for each index below `count`, which is at most what available() has returned.
  template <class Task>
  void run(size_t count, Task task) {
    const ParallelTask erased = [](void* argument, int index) noexcept {
      (*static_cast<Task*>(argument))(static_cast<size_t>(index));
    };
    if (policy_.borrows()) return policy_.parallel_for(policy_.context, static_cast<int>(count), erased, &task);
    pool_.run(count, erased, &task);
  }

 private:
  size_t wanted() const;
  size_t cores_for(size_t wanted);
  CpuSet cpus_of_borrowed(size_t count);

  NodeGroup& node_;
  ThreadPolicy policy_;
  ThreadPool pool_;

  // Programs often pin themselves after they have made their communicators, so the answer is renewed now and then.
  base::Clock::time_point renew_at_;
  size_t wanted_ = 1;
  size_t available_ = 1;
  CpuSet callers_cpus_;
  CpuSet all_cpus_;
  std::vector<CpuSet> peers_cpus_;
  std::optional<double> quota_;
};

}  // namespace anyccl::runtime

#include "runtime/threads/rank_threads.hpp"

#include <algorithm>

#include "base/threads.hpp"
#include "runtime/threads/cpu_limits.hpp"

namespace anyccl::runtime {

size_t RankThreads::available() {
  const size_t count = wanted();
  if (count <= 1) return 1;
  const base::Clock::time_point now = base::Clock::now();
  if (count == wanted_ && now < renew_at_) return available_;
  const size_t cores = cores_for(count);
  if (policy_.borrows()) {
    available_ = count <= cores ? count : 1;
  } else {
    available_ = pool_.grow_to(std::clamp<size_t>(cores, 1, count));
  }
  wanted_ = count;
  // A peer may not have published its CPUs yet, so an answer that falls short is renewed sooner.
  renew_at_ = now + std::chrono::milliseconds(available_ < count ? 10 : 500);
  return available_;
}

size_t RankThreads::wanted() const {
  if (!policy_.borrows()) return policy_.threads;
  // While a call runs in the background, the program needs its pool for its own work.
  if (base::is_background_thread) return 1;
  return static_cast<size_t>(std::max(policy_.parallel_threads(policy_.context), 1));
}

size_t RankThreads::cores_for(size_t wanted) {
  const CpuSet callers_cpus = own_cpus();
  if (wanted != wanted_ || callers_cpus != callers_cpus_) {
    callers_cpus_ = callers_cpus;
    all_cpus_ = policy_.borrows() && callers_cpus.count() < wanted ? cpus_of_borrowed(wanted) : callers_cpus;
    quota_ = cpu_quota();
    // A program pins only its own threads, so ours would stay on CPUs that the rank has left.
    pool_.restart();
    node_.member(node_.me()).allowed_cpus.store(all_cpus_);
  }
  peers_cpus_.clear();
  node_.peers().for_each([&](size_t peer) { peers_cpus_.push_back(node_.member(peer).allowed_cpus.load()); });
  double cores = share_of_cpus(all_cpus_, peers_cpus_);
  // The ranks of a host usually lie in one control group, and so share its quota.
  if (quota_) cores = std::min(cores, *quota_ / static_cast<double>(node_.size()));
  constexpr double kRoundingError = 1e-6;
  return static_cast<size_t>(cores + kRoundingError);
}

// A pool may pin each of its threads, the calling one too, to a core of its own. So each thread is asked.
CpuSet RankThreads::cpus_of_borrowed(size_t count) {
  std::vector<CpuSet> each(count);
  run(count, [&](size_t index) { each[index] = own_cpus(); });
  CpuSet all;
  for (const CpuSet& cpus : each) all |= cpus;
  return all;
}

}  // namespace anyccl::runtime

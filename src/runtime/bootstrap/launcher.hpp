// What a launcher tells a process about its place in the job.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace anyccl::runtime {

struct JobInfo {
  std::string launcher;  // The launcher's name. It is empty if there is no launcher.
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;
  std::optional<int> local_size;
  bool by_mpi = false;
  std::string job_key;  // Text that tells this job from others. It is empty if only the launcher's process can do that.

  bool key_is_local = false;  // The key names a process, and so means nothing on other hosts.

  bool spans_hosts() const { return local_size && *local_size < size; }
};

using Environment = std::function<std::optional<std::string>(const char*)>;

JobInfo read_job_info(const Environment& environment);

// Reads this process's own environment. If there is a launcher, the job key is always set.
JobInfo current_job_info();

// Returns the key that ANYCCL_JOB_ID gives, or an empty one.
std::string explicit_job_key(const Environment& environment);

}  // namespace anyccl::runtime

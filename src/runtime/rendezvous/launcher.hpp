// What a launcher tells a process about its place in the job.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace anyccl::runtime {

struct Launch {
  std::string launcher;  // Empty if there is none.
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;
  std::optional<int> local_size;
  bool by_mpi = false;
  std::string job_key;  // Empty if only the launcher's process tells this job from others.

  bool key_is_local = false;  // It names a process, and so means nothing on other hosts.

  bool spans_hosts() const { return local_size && *local_size < size; }
};

using Environment = std::function<std::optional<std::string>(const char*)>;

Launch read_launch(const Environment& environment);

// This process's, with the job key always set if there is a launcher.
Launch current_launch();

// From ANYCCL_JOB_ID; empty without it.
std::string explicit_job_key(const Environment& environment);

}  // namespace anyccl::runtime

// Reads anyccl_options and the environment, and checks them.
#pragma once

#include <optional>
#include <string>

#include "runtime/core/failure.hpp"
#include "runtime/core/thread_policy.hpp"
#include "runtime/core/types.hpp"
#include "runtime/core/wait_policy.hpp"

namespace anyccl::runtime {

struct DeviceName {
  bool is_gpu = false;
  std::optional<Vendor> vendor;  // Without one, the machine's GPUs decide.
  std::optional<int> ordinal;    // Without one, the rank's place on its host decides.
};

struct Settings {
  DeviceName device;
  std::string backend;              // The name as the user wrote it. comm/choose.hpp checks it.
  const char* backend_source = "";  // The option or variable that gave the name, for error messages.
  int rank = 0;
  int size = 0;  // If this is 0, the launcher gives the rank and the size.
  std::string id;
  WaitPolicy wait_policy;
  base::Clock::duration silence_timeout{};  // How long a GPU host may fail to report while ranks wait.
  ThreadPolicy thread_policy;
  bool deterministic = false;
  bool host_memory = false;
  std::string library;
  void* nccl_comm = nullptr;
  bool attaches = false;  // These two are for anyccl_comm_attach.
  size_t max_blocks = 0;
  const void* mpi_comm = nullptr;
  std::string rendezvous_dir;
  int (*all_gather)(void*, const void*, void*, size_t) = nullptr;
  void* all_gather_context = nullptr;
};

// Copies a caller's struct that begins with its own size into this version's layout of it. `what` names the struct's
// parameter, and `initialiser` the macro to start from, for error messages.
void copy_known_fields(const char* what, const void* given, void* upgraded, size_t upgraded_size,
                       const char* initialiser);

// Returns the options in this version's layout, whichever version the caller was built against. Null gives the
// defaults.
anyccl_options upgrade_options(const anyccl_options* options);

// Returns the deadline for a `timeout` option. An option of 0 leaves it to ANYCCL_TIMEOUT or the default.
base::Clock::duration read_timeout(double option);

// Returns a variable that may be 0 or 1, if it is set.
std::optional<bool> read_switch(const char* variable);

Settings read_settings(const anyccl_options& options);

}  // namespace anyccl::runtime

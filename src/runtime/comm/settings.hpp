// anyccl_options and the environment, read and checked.
#pragma once

#include <optional>
#include <string>

#include "runtime/gpu/driver.hpp"
#include "runtime/team/team.hpp"

namespace anyccl::runtime {

struct DeviceName {
  bool is_gpu = false;
  std::optional<Vendor> vendor;  // Nothing: whichever the machine has.
  std::optional<int> ordinal;    // Nothing: this rank's.
};

enum class BackendKind { shm, vendor };

struct Settings {
  DeviceName device;
  BackendKind backend = BackendKind::shm;
  int rank = 0;
  int size = 0;  // 0: from the launcher.
  std::string id;
  Patience patience;
  bool deterministic = false;
  bool host_memory = false;
  std::string library;
  void* nccl_comm = nullptr;
};

// A copy in this version's layout, whichever version the caller was built against. Null gives the defaults.
anyccl_options upgrade_options(const anyccl_options* options);

Settings read_settings(const anyccl_options& options);

}  // namespace anyccl::runtime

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

enum class BackendKind { by_hosts, shm, vendor, mpi, direct };  // by_hosts: shm on one host, mpi on several.
// Whether `direct` joins the vendor back end, which makes it `hybrid`.
enum class Combining { if_useful, never, always };

struct Settings {
  DeviceName device;
  BackendKind backend = BackendKind::by_hosts;
  Combining combining = Combining::if_useful;
  int rank = 0;
  int size = 0;  // 0: from the launcher.
  std::string id;
  Patience patience;
  bool deterministic = false;
  bool host_memory = false;
  std::string library;
  void* nccl_comm = nullptr;
  const void* mpi_comm = nullptr;
  std::string rendezvous_dir;
  int (*all_gather)(void*, const void*, void*, size_t) = nullptr;
  void* all_gather_context = nullptr;
};

// For any struct that begins with its size.
void copy_known_options(const void* options, void* upgraded, size_t upgraded_size, const char* initialiser);

// A copy in this version's layout, whichever version the caller was built against. Null gives the defaults.
anyccl_options upgrade_options(const anyccl_options* options);

// 0 gives the default.
base::Clock::duration read_timeout(double option);

Settings read_settings(const anyccl_options& options);

}  // namespace anyccl::runtime

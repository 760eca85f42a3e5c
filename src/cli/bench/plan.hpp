// What `anyccl bench` is asked to measure.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "anyccl/anyccl.h"

namespace anyccl::cli::bench {

// The flags as given, with nccl-tests' defaults.
struct Arguments {
  std::string collective;
  int ranks = 0;
  std::string device;
  std::string memory;
  std::string library;
  std::string versus;
  double max_slowdown = 5;
  int rounds = 0;
  std::string min_bytes;
  std::string max_bytes;
  std::string step_bytes = "1M";
  int step_factor = 1;
  int iterations = 20;
  int warm_ups = 1;
  int calls_per_group = 1;
  int cycles = 1;
  int threads = 1;
  int ranks_per_thread = 1;
  std::string op = "sum";
  std::string dtype = "float";
  std::string root = "0";
  int checks = 1;
  int average = 1;
  int blocking = 0;
  int graph_launches = 0;
  int registration = 0;
  int parallel_init = 0;
  double timeout = 0;
  bool json = false;
  std::string json_file;
  std::string plot_file;
};

struct Collective {
  const char* name;
  anyccl_collective kind;  // ANYCCL_SEND stands for a ring of sends and receives.
  bool reduces;
  bool rooted;
  bool wide_in;  // This and the next say whether the buffer has a block for each rank.
  bool wide_out;

  bool has_in_place_form() const { return kind != ANYCCL_SEND && kind != ANYCCL_BARRIER && !(wide_in && wide_out); }
  // The ratio of bus bandwidth to algorithm bandwidth, as nccl-tests defines it.
  double bus_factor(int ranks) const;
};

struct Plan {
  Arguments given;
  std::vector<const Collective*> collectives;
  std::vector<anyccl_dtype> dtypes;
  std::vector<anyccl_op> ops;
  int root = 0;  // With -1, each rank is the root in turn.
  std::vector<size_t> sizes;
  size_t step_bytes = 0;
  std::string device;
  bool names_library = false;
  bool library_on_host = false;
};

// Every collective, with the barrier last.
std::span<const Collective> all_collectives();
const Collective& collective_of(anyccl_collective kind);

// Both throw UsageError.
Plan make_plan(const Arguments& given);
size_t parse_size(const char* flag, const std::string& given);

// The type's name as nccl-tests spells it.
const char* dtype_label(anyccl_dtype dtype);

}  // namespace anyccl::cli::bench

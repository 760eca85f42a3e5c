// Decides how much of a file's GPU code, or of a whole folder's, a GPU can run.
#pragma once

#include "release/fatbin/inventory.hpp"

namespace anyccl::release::fatbin {

struct Coverage {
  size_t units = 0;    // The number of units that have any code.
  size_t covered = 0;  // How many of those the GPU can run.
  // How many of the rest have only code that is specific to other GPUs, such as sm_90a or sm_100f. A library that has
  // such units, as NCCL does, chooses among them at run time.
  size_t specific = 0;
  size_t empty = 0;  // How many of the rest have no kernel and no data.

  Coverage& operator+=(const Coverage& other);
  size_t needed() const { return units - specific - empty; }
  size_t missing() const { return needed() - covered; }
};

Coverage coverage_of(const Inventory& inventory, const Gpu& gpu);
// Returns whether the GPU can run a unit that is not embedded.
bool runs_ordinary_unit(const Inventory& inventory, const Gpu& gpu);

// Returns whether the linked code lacks this GPU, so that the driver would have to link the input of the device link
// again.
bool needs_link_input(std::span<const Unit> units, const Gpu& gpu);

// `partial` is no fault. Vendors' libraries have kernels for single generations, and choose among them at run time.
enum class CoverageVerdict { full, partial, none, unknown, no_gpu_code };
const char* name_of(CoverageVerdict verdict);
CoverageVerdict verdict_of(const Inventory& inventory, const Gpu& gpu);

// Sums up the files of a folder or an archive for one GPU.
class FolderCoverage {
 public:
  explicit FolderCoverage(Gpu gpu) : gpu_(std::move(gpu)) {}

  const Gpu& gpu() const { return gpu_; }
  void add(const Inventory& file);
  void add_unreadable() { has_unreadable_ = true; }
  CoverageVerdict verdict() const;

 private:
  Gpu gpu_;
  bool has_gpu_code_ = false;
  bool runs_any_ = false;
  bool has_partial_ = false;
  bool has_uncovered_binary_ = false;
  bool has_split_binary_ = false;
  bool runs_kpack_ = false;
  bool has_unreadable_ = false;
};

}  // namespace anyccl::release::fatbin

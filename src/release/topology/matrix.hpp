// Derives the CI jobs that build a topology.
#pragma once

#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

struct BuildJob {
  std::string name;
  std::string family;  // Empty in a generic stage.
  Names needs;
};

struct PlannedStage {
  std::string name;
  bool per_arch = false;
  size_t level = 0;  // Stages of one level can run side by side.
  Names needs;
  Names dist_families;  // The families that the stage's filter admits.
  std::vector<BuildJob> jobs;
};

struct Matrix {
  struct Omission {
    std::string stage;
    std::string reason;
    bool is_surprising = false;
  };

  std::string platform;
  Names dist_families;
  std::vector<PlannedStage> stages;  // Each comes after the stages that it needs.
  std::vector<Omission> omitted;
};

// If `wanted` is given, the matrix has only those stages and the ones that they need.
Matrix plan_matrix(const Topology& topology, const std::string& platform, const Names& families,
                   const std::optional<NameSet>& wanted);

// Returns a reusable GitHub Actions workflow that runs `anyccl stage build` for each job. The two paths must be
// relative to the root of the repository.
std::string workflow_of(const Matrix& matrix, const std::string& topology_file, const std::string& families_file);

}  // namespace anyccl::release::topology

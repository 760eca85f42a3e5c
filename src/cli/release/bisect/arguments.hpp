#pragma once

#include "cli/release/project.hpp"
#include "release/bisect/session.hpp"

namespace anyccl::cli {

struct BisectArguments {
  std::vector<Flag> source_flags();
  std::vector<Flag> end_flags();
  std::vector<Flag> build_flags();
  std::vector<Flag> checkout_flags();
  std::vector<Flag> test_flags();
  std::vector<Flag> search_flags();
  std::vector<Flag> session_flags();
  std::vector<Flag> report_flags();

  // Throws if a report could not be written, so that the user learns of it before the search.
  void check_reports() const;
  // Returns the settings, validated, with their lists split and the topology found. Throws UsageError.
  release::bisect::BisectSettings checked(const Names& program = {}) const;
  // Does the same, and replaces the ends with full hashes.
  release::bisect::BisectSettings pinned(const Names& program, release::Reporter& reporter) const;
  // Returns the folder of the search that `good`, `bad`, `skip`, `log` or `reset` applies to.
  std::optional<std::filesystem::path> find_session() const;

  release::bisect::BisectSettings settings;
  release::bisect::SessionChoice session;
  ProjectArguments project;
  std::string revision;
  bool skips_prefetch = false;
  bool is_verbose = false;
  bool json = false;
  std::string markdown_file;
  std::string plot_file;
};

}  // namespace anyccl::cli

#pragma once

#include "cli/release/project.hpp"
#include "release/bisect/session.hpp"

namespace anyccl::cli {

struct BisectArguments {
  std::vector<Flag> source_flags();
  std::vector<Flag> end_flags();
  std::vector<Flag> build_flags();
  std::vector<Flag> test_flags();
  std::vector<Flag> search_flags();
  std::vector<Flag> session_flags();
  std::vector<Flag> report_flags();

  // Throws now if a report could not be given.
  void check_reports() const;
  // Checked, with the lists split and the topology found. Throws UsageError.
  release::bisect::Settings checked(const Names& program = {}) const;
  // The same, with whole hashes for the ends.
  release::bisect::Settings pinned(const Names& program, release::Reporter& reporter) const;
  // The folder of the search that good, bad, skip, log or reset means.
  std::optional<std::filesystem::path> find_session() const;

  release::bisect::Settings settings;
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

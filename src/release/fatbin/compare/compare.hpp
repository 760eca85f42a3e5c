// Decides whether the host code of two builds is the same.
//
// Two passes have different jobs. The lockstep walk (lockstep.hpp) is the only one that can prove that the files are
// the same. After a difference in size it is out of step, and cannot tell what differs. So a second pass (contents.hpp)
// matches functions, data and strings by their content, and names the differences. If the first pass fails and the
// second finds nothing, the verdict is "undecided".
#pragma once

#include <vector>

#include "release/fatbin/compare/difference.hpp"
#include "release/support/bytes.hpp"

namespace anyccl::release::fatbin {

struct HostCodeComparison {
  enum class Verdict { same, undecided, different };

  Verdict verdict() const {
    return !differences.empty() ? Verdict::different : !doubts.empty() ? Verdict::undecided : Verdict::same;
  }

  std::vector<Difference> differences;
  std::vector<Difference> doubts;  // Mismatches that may or may not matter.
  size_t binaries = 0;             // The number of pairs of binaries that were compared.
};

// Compares two ELF files, or two static archives.
HostCodeComparison compare_binaries(Bytes a, Bytes b);
// Compares two such files, or two folders.
HostCodeComparison compare_paths(const std::string& a, const std::string& b);

// Returns whether a file holds host code that all shards should share. `path` is its path in an artifact, and `head`
// has at least its first 64 bytes.
bool is_host_binary(const std::string& path, Bytes head);
// Debug files are named after build ids. Those cover the GPU code too, so they differ between shards.
inline bool is_named_by_build_id(const std::string& path) {
  return ("/" + path).find("/.build-id/") != std::string::npos;
}

}  // namespace anyccl::release::fatbin

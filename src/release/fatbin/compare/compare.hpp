// Is the host code of two builds the same?
#pragma once

#include <vector>

#include "release/support/bytes.hpp"
#include "release/fatbin/compare/difference.hpp"

namespace anyccl::release::fatbin {

struct Comparison {
  enum class Verdict { same, undecided, different };

  Verdict verdict() const {
    return !differences.empty() ? Verdict::different : !doubts.empty() ? Verdict::undecided : Verdict::same;
  }

  std::vector<Difference> differences;
  std::vector<Difference> doubts;  // What could not be decided.
  size_t binaries = 0;             // How many pairs were compared.
};

// Two ELF files, or two static archives.
Comparison compare_binaries(Bytes a, Bytes b);
// The same, or two folders.
Comparison compare_paths(const std::string& a, const std::string& b);

// By its path in an artifact, and at least its first 64 bytes: does the file hold host code that shards should share?
bool is_host_binary(const std::string& path, Bytes head);
// Debug files are named after build ids, which cover the GPU's code too.
inline bool is_named_by_build_id(const std::string& path) {
  return ("/" + path).find("/.build-id/") != std::string::npos;
}

}  // namespace anyccl::release::fatbin

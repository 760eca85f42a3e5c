// Lists where a GPU vendor's libraries may lie. docs/gpus.md gives the order and its reasons.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/shared_library.hpp"

namespace anyccl::runtime {

struct LibraryKind {
  std::string soname;
  std::vector<std::string> in_wheels;  // These are patterns for paths below site-packages.
  const char* home_variable;
  const char* usual_folder;
};

struct Attempt {
  std::string path;
  std::string source;  // Why this path was tried.
  std::string error;   // This is empty for the path that was taken.
};

std::vector<Attempt> candidate_paths(const LibraryKind& kind);

// Returns a library that is in the process already, or else the first that loads. `refused` gets "PATH: REASON" for
// each copy that exists but does not load.
std::optional<base::SharedLibrary> open_first(const std::vector<LibraryKind>& kinds,
                                              std::vector<std::string>* refused = nullptr);

}  // namespace anyccl::runtime

// Reads and writes a stage's hashes.txt, the record that `snapshot verify` compares the stage with.
#pragma once

#include <set>

#include "release/snapshot/content.hpp"

namespace anyccl::release::snapshot {

// An entry with no version stands for a file that was removed.
using PatchedFiles = std::map<std::string, std::optional<FileVersion>>;

// All paths in it are relative to the destination.
struct StageRecord {
  static StageRecord parse(const std::string& text, const std::string& origin);
  std::string text() const;
  bool knows(const std::string& path) const {
    return files.contains(path) || accepted.contains(path) || carried.contains(path);
  }
  bool operator==(const StageRecord&) const = default;

  std::string commit;
  std::string source;
  std::string destination;
  bool knows_patches = true;       // If this is false, `files` may include patches.
  FileListing files;               // The files before any patch.
  PatchedFiles accepted;           // Patches that do not count as drift.
  PatchedFiles carried;            // Patches that last-stable has from its time as stable.
  std::set<std::string> standing;  // Accepted patches that go into each new snapshot automatically.
  // For each file, surroundings_of() each place where a rule has written the stage's name.
  std::map<std::string, Names> named;
  // Maps the id of content that git would convert, under a nested .gitattributes, to the id that it has after that.
  std::map<std::string, std::string> stored_as;
};

}  // namespace anyccl::release::snapshot

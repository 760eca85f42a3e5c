// A stage's hashes.txt.
#pragma once

#include <set>

#include "release/snapshot/content.hpp"

namespace anyccl::release::snapshot {

// Nothing stands for a file that was removed.
using Changes = std::map<std::string, std::optional<Version>>;

// Its paths are below the destination.
struct Record {
  static Record parse(const std::string& text, const std::string& origin);
  std::string text() const;
  bool knows(const std::string& path) const {
    return files.contains(path) || accepted.contains(path) || carried.contains(path);
  }
  bool operator==(const Record&) const = default;

  std::string commit;
  std::string source;
  std::string destination;
  bool knows_patches = true;       // If not, `files` may have some in them.
  Listing files;                   // Without patches.
  Changes accepted;                // Patches that are no drift.
  Changes carried;                 // Patches that last-stable has from its time as stable.
  std::set<std::string> standing;  // Accepted patches that go into each new snapshot unasked.
  // For each file, the surroundings of the places where a rule has written the stage's name.
  std::map<std::string, Names> named;
  // For content that git would store differently under a nested .gitattributes: the id that it then has.
  std::map<std::string, std::string> stored_as;
};

}  // namespace anyccl::release::snapshot

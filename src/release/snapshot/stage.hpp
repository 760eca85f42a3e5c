// A stage as it is on the disk, either in the snapshots root or as a candidate.
#pragma once

#include "release/snapshot/layout.hpp"
#include "release/snapshot/metadata.hpp"
#include "release/snapshot/record.hpp"

namespace anyccl::release::snapshot {

// A hand patch, which is a file that differs from the stage's record.
struct Patch {
  // Returns "modified", "added", "removed" or "mode".
  std::string kind() const;

  std::string path;
  std::optional<FileVersion> before;
  std::optional<FileVersion> after;
  bool is_accepted = false;
  bool is_standing = false;
  bool is_carried = false;
};

struct SnapshotStage {
  fs::path content_folder() const { return folder / record.destination; }
  fs::path file(const std::string& path) const { return content_folder() / path; }
  std::vector<Patch> patches() const;
  // Describes what is wrong with the stage apart from its files. It is empty if nothing is.
  std::string fault() const;

  std::string name;
  fs::path folder;
  StageRecord record = {};
  Metadata metadata = {};
  bool has_metadata = true;
  FileListing files = {};  // The files that are there now, relative to the destination.
  // These two are set only for a stage that was read, and their paths are relative to its folder. `entries` is all that
  // it held then. `foreign` is what is neither part of the snapshot nor a patch, such as the output of a build.
  std::vector<TreeEntry> entries = {};
  std::vector<TreeEntry> foreign = {};
};

// Returns whether the stage's folder exists and is not empty.
bool has_stage(const Layout& layout, const std::string& name);
bool is_adopted(const Layout& layout, const std::string& name);
// Returns nothing if there is no such stage. Throws if it has no record.
std::optional<SnapshotStage> read_stage(const Layout& layout, const std::string& name);
// Reads a stage and hashes the files below `record.destination`, without comparing them with the record.
SnapshotStage scan_stage(const Layout& layout, const std::string& name, StageRecord record);
StageRecord read_record(const Layout& layout, const std::string& name);
Metadata read_metadata(const fs::path& stage_folder);
// Reads all stages, or only the one named. Throws if there is none.
std::vector<SnapshotStage> read_stages(const Layout& layout, const std::string& only = "");

}  // namespace anyccl::release::snapshot

// A stage as it lies on disk: in the snapshots root, or as a candidate for it.
#pragma once

#include "release/snapshot/metadata.hpp"
#include "release/snapshot/record.hpp"
#include "release/snapshot/site.hpp"

namespace anyccl::release::snapshot {

struct Patch {
  // "modified", "added", "removed" or "mode".
  std::string kind() const;

  std::string path;
  std::optional<Version> before;
  std::optional<Version> after;
  bool is_accepted = false;
  bool is_standing = false;
  bool is_carried = false;
};

struct Stage {
  fs::path content_folder() const { return folder / record.destination; }
  fs::path file(const std::string& path) const { return content_folder() / path; }
  std::vector<Patch> patches() const;
  // What is wrong apart from the files, if anything.
  std::string fault() const;

  std::string name;
  fs::path folder;
  Record record = {};
  Metadata metadata = {};
  bool has_metadata = true;
  Listing files = {};  // Those that are there, below the destination.
  // Only of a stage that was read, with paths below its folder: all that it had then, and what is neither the
  // snapshot's nor a patch, such as a build's litter.
  std::vector<TreeEntry> entries = {};
  std::vector<TreeEntry> foreign = {};
};

// Whether there is a folder with anything in it.
bool has_stage(const Site& site, const std::string& name);
bool is_adopted(const Site& site, const std::string& name);
// Nothing if there is no such stage. Refuses one that is not adopted.
std::optional<Stage> read_stage(const Site& site, const std::string& name);
// With the files below `record.destination`, whatever else the record has.
Stage scan_stage(const Site& site, const std::string& name, Record record);
Record read_record(const Site& site, const std::string& name);
Metadata read_metadata(const fs::path& stage_folder);
// Refuses if there is none.
std::vector<Stage> read_stages(const Site& site, const std::string& only = "");

}  // namespace anyccl::release::snapshot

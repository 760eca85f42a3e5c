// Copies files between folders on this machine.
#pragma once

#include <map>

#include "release/artifact/fileset.hpp"

namespace anyccl::release::artifact {

// Maps each path in a copy to the file, link or folder that goes there.
using CopyPlan = std::map<std::string, std::filesystem::path>;

enum class CopyMethod {
  copy,  // Files that are hard links of each other stay so, but none shares its content with the original.
  link,  // Files become hard links to the originals, where the file system allows that.
};

// Adds to the plan what lies below `folder`, if it matches one of the globs `includes` and none of `excludes`. With no
// `includes`, everything matches. It takes the place of what the plan had at the same path.
void add_to_plan(CopyPlan& plan, const std::filesystem::path& folder, const Names& includes = {},
                 const Names& excludes = {});

// Both functions throw rather than change anything in `sources`, the folders that the plan was made from.
// This one replaces `folder` with the copy, once that is complete.
void copy_in_place_of(const CopyPlan& plan, const Names& sources, const std::filesystem::path& folder,
                      CopyMethod method);
// This one adds to what `folder` holds, and replaces a file at a time.
void copy_into(const CopyPlan& plan, const Names& sources, const std::filesystem::path& folder, CopyMethod method);

enum class Replace { only_artifacts, any_folder };

// Makes an artifact's folder at each of `places`, with a copy of the files of the fileset that has the same index.
void collect_folders(const std::vector<Fileset>& filesets, const Names& places, Replace replace);

}  // namespace anyccl::release::artifact

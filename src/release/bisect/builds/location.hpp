// Finds out what a location holds: artifacts, other archives, or a tree of files.
#pragma once

#include "release/bisect/builds/build.hpp"

namespace anyccl::release::bisect {

// The location may also name a single archive. The build has no parts if nothing is there. `groups` has the same
// meaning as for Store::list.
Build read_location(const std::string& location, const Names& groups, store::DownloadCache& cache, Reporter& reporter);

BuildPart archive_part(store::StoredFile file, std::shared_ptr<store::Store> store);
bool is_archive_name(std::string_view name);
// Returns whether the folder has a bin, lib or lib64 in it.
bool is_installation(const std::filesystem::path& folder);
// Returns which of bin/, lib/ and lib64/ a folder has, or a file lies in.
Names installation_folders(const BuildPart& part);

}  // namespace anyccl::release::bisect

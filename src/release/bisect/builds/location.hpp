// What a place holds: artifacts, other archives, or a tree of files.
#pragma once

#include "release/bisect/builds/build.hpp"

namespace anyccl::release::bisect {

// The location may also name one archive. The build has no parts if there is nothing. `groups` is as for Store::list.
Build read_location(const std::string& location, const Names& groups, store::Cache& cache, Reporter& reporter);

Part archive_part(store::StoredFile file, std::shared_ptr<store::Store> store);
bool is_archive_name(std::string_view name);
// Whether it has a bin, lib or lib64.
bool is_installation(const std::filesystem::path& folder);
// Which of those a tree has, or a file of a tree lies in, each with a slash at its end.
Names installation_folders(const Part& part);

}  // namespace anyccl::release::bisect

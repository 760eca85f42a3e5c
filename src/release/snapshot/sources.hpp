// Copies the source folder out of a commit or a checkout, byte for byte, into a new folder.
#pragma once

#include "release/git/repository.hpp"
#include "release/snapshot/content.hpp"
#include "release/snapshot/globs.hpp"

namespace anyccl::release::snapshot {

// Submodules and LFS files are resolved, and it throws with the name of one that cannot be. If `only` is given, no
// other files are copied.
FileListing copy_from_commit(const git::Repository& repository, const std::string& commit, const std::string& source,
                             const FileSelection& selection, const fs::path& to, const Names* only = nullptr);
FileListing copy_from_folder(const fs::path& source, const FileSelection& selection, const fs::path& to);

}  // namespace anyccl::release::snapshot

// Copies the source folder out of a commit or a checkout, byte for byte, into a new folder.
#pragma once

#include "release/git/repository.hpp"
#include "release/snapshot/content.hpp"
#include "release/snapshot/globs.hpp"

namespace anyccl::release::snapshot {

// Submodules and LFS files are resolved, or refused by name. With `only`, it takes no other files.
Listing copy_from_commit(const git::Repository& repository, const std::string& commit, const std::string& source,
                         const Selection& selection, const fs::path& to, const Names* only = nullptr);
Listing copy_from_folder(const fs::path& source, const Selection& selection, const fs::path& to);

}  // namespace anyccl::release::snapshot

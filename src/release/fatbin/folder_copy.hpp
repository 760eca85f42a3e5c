// Copies a folder, such as a Python environment, in which some files get new content.
#pragma once

#include <filesystem>
#include <functional>
#include <utility>

#include "release/files/tree.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::fatbin {

// Either writes the new content of a regular file to `to` and returns true, or returns false to have the file copied.
using ChangeFile = std::function<bool(const TreeEntry& entry, const std::filesystem::path& to)>;

// `to` must not exist. Returns the total sizes of the original's files and of the copy's, in which hard links to one
// file count once. The copy shares no file with the original, and the RECORD of each Python package in it is updated.
std::pair<uint64_t, uint64_t> copy_folder(const std::filesystem::path& from, const std::filesystem::path& to,
                                          const ChangeFile& change, Reporter& reporter);

}  // namespace anyccl::release::fatbin

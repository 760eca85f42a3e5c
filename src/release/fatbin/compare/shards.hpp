// Jobs for different GPU families build the same artifacts. Do they agree?
#pragma once

#include "release/fatbin/compare/compare.hpp"
#include "release/support/lists.hpp"
#include "release/files/open_file.hpp"

namespace anyccl::release::fatbin {

// As compare_paths, but either side may also be an archive.
Comparison compare_builds(const std::string& a, const std::string& b);

Names host_binaries(const OpenFile& archive);

// Refuses two archives unless they have the same binaries, with the same host code. Other files may differ.
void expect_same_host_code(const OpenFile& a, const OpenFile& b);

enum class Likeness { same_files, same_host_code };

// Can one archive stand in for another of its name? It can if they hold the same files, or if they are what splitting
// left of two shards with the same host code. Refuses any others. `trusts_shards` skips the comparing of code.
Likeness expect_alike(const OpenFile& a, const OpenFile& b, bool trusts_shards);

}  // namespace anyccl::release::fatbin

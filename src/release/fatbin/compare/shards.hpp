// Jobs for different GPU families build the same artifacts, and each job's result is called a shard. These functions
// check that the shards agree.
#pragma once

#include "release/fatbin/compare/compare.hpp"
#include "release/files/open_file.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release::fatbin {

// Does what compare_paths does, but either side may also be an archive.
HostCodeComparison compare_builds(const std::string& a, const std::string& b);

Names host_binaries(const OpenFile& archive);

// Throws unless the two archives have the same binaries, with the same host code. Other files may differ.
void expect_same_host_code(const OpenFile& a, const OpenFile& b);

enum class Equivalence { same_files, same_host_code };

// Checks that one archive can stand in for another of the same name. It can if they hold the same files, or if they are
// the generic parts of two split shards with the same host code. Throws otherwise. `trusts_shards` skips the comparison
// of host code.
Equivalence expect_equivalent(const OpenFile& a, const OpenFile& b, bool trusts_shards);

}  // namespace anyccl::release::fatbin

// Reads and rewrites static archives in the formats of GNU, System V and BSD.
#pragma once

#include <vector>

#include "release/binary/byte_rope.hpp"

namespace anyccl::release {

struct ArchiveMember {
  std::string name;  // Empty for the archive's own tables.
  Bytes header;      // In BSD's format, this includes the long name that follows it.
  Bytes content;
};

bool is_archive(Bytes file);
// A thin archive has only the names of its members, which are files of their own.
bool is_thin_archive(Bytes file);
std::vector<ArchiveMember> read_archive(Bytes file);

// Returns a copy of the archive in which each member's content is what `change` returns for it. The members must still
// define the same symbols.
ByteRope rewrite_archive(Bytes file, const std::function<ByteRope(const ArchiveMember&)>& change);

}  // namespace anyccl::release

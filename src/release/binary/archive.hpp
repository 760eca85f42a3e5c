// Static archives, in the format of GNU and System V.
#pragma once

#include <vector>

#include "release/binary/patchwork.hpp"

namespace anyccl::release {

struct ArchiveMember {
  std::string name;  // Empty for the archive's own tables.
  Bytes header;
  Bytes content;
};

bool is_archive(Bytes file);
std::vector<ArchiveMember> read_archive(Bytes file);

// With each member's content replaced by what `change` gives. The members must define the same symbols as before.
Patchwork rewrite_archive(Bytes file, const std::function<Patchwork(const ArchiveMember&)>& change);

}  // namespace anyccl::release

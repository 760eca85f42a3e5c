#pragma once

#include "release/artifact/unpack.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::store {

struct FetchRequest {
  std::string output;
  std::optional<artifact::UnpackMode> mode;  // If this is empty, the archives are saved and not unpacked.
  artifact::UnpackTotals limits = {};
  size_t connections = 8;
};

// Unpacks each archive as it arrives. Returns the sizes of the archives.
std::vector<uint64_t> fetch_archives(Store& store, const std::vector<StoredFile>& archives, const FetchRequest& request,
                                     Reporter& reporter);

}  // namespace anyccl::release::store

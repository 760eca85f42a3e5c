#pragma once

#include "release/artifact/unpack.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::store {

struct FetchRequest {
  std::string output;
  std::optional<artifact::Layout> layout;  // Without one, the archives themselves are saved.
  artifact::Amounts limits = {};
  size_t connections = 8;
};

// Each archive is unpacked as it arrives. Returns their sizes.
std::vector<uint64_t> fetch_archives(Store& store, const std::vector<StoredFile>& archives, const FetchRequest& request,
                                     Reporter& reporter);

}  // namespace anyccl::release::store

#pragma once

#include "release/artifact/unpack.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::store {

struct FetchRequest {
  std::string output;
  std::optional<artifact::UnpackMode> mode;  // If this is empty, the archives are saved and not unpacked.
  artifact::UnpackTotals limits = {};
  size_t connections = 8;
  // If this is set, archives that are unpacked are saved there too. One that is there already is used, if it is right.
  std::string archive_folder = {};
  // Unpacks as TheRock's script does. Two archives that put different bytes at one path get only a warning, and either
  // file stays. A prefix without files gets no folder.
  bool as_therock = false;
  Names other_inputs = {};  // Files that must not be replaced, besides those of the store.
};

// Unpacks each archive as it arrives. Returns the sizes of the archives.
std::vector<uint64_t> fetch_archives(Store& store, const std::vector<StoredFile>& archives, const FetchRequest& request,
                                     Reporter& reporter);

}  // namespace anyccl::release::store

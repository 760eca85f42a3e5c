#pragma once

#include "base/files.hpp"
#include "release/files/temporary_file.hpp"

namespace anyccl::release {

// A base::NewFile that is written as a TemporaryFile. So it leaves nothing for good if the process is killed, at the
// price of listing the folder.
class StagedFile : private TemporaryFile, public base::NewFile {
 public:
  explicit StagedFile(const std::filesystem::path& place)
      : TemporaryFile(place.parent_path()), NewFile(place, path(), descriptor()) {}
};

}  // namespace anyccl::release

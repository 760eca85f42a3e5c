#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <memory>

#include "release/support/late_library.hpp"

namespace anyccl::release::artifact {

struct Libarchive {
  using Handle = std::unique_ptr<archive, int (*)(archive*)>;

  static const Libarchive& get() {
    static const Libarchive functions;
    return functions;
  }

  std::string error_of(archive* handle) const {
    const char* text = error_string(handle);
    return text != nullptr ? text : "an unknown error";
  }

  LateLibrary library{"libarchive.so.13", "libarchive-dev"};
  ANYCCL_LATE_FUNCTION(archive, entry_filetype);
  ANYCCL_LATE_FUNCTION(archive, entry_free);
  ANYCCL_LATE_FUNCTION(archive, entry_hardlink);
  ANYCCL_LATE_FUNCTION(archive, entry_mode);
  ANYCCL_LATE_FUNCTION(archive, entry_new);
  ANYCCL_LATE_FUNCTION(archive, entry_pathname);
  ANYCCL_LATE_FUNCTION(archive, entry_set_hardlink);
  ANYCCL_LATE_FUNCTION(archive, entry_set_mode);
  ANYCCL_LATE_FUNCTION(archive, entry_set_mtime);
  ANYCCL_LATE_FUNCTION(archive, entry_set_pathname);
  ANYCCL_LATE_FUNCTION(archive, entry_set_size);
  ANYCCL_LATE_FUNCTION(archive, entry_set_symlink);
  ANYCCL_LATE_FUNCTION(archive, entry_size);
  ANYCCL_LATE_FUNCTION(archive, entry_symlink);
  ANYCCL_LATE_FUNCTION(archive, error_string);
  ANYCCL_LATE_FUNCTION(archive, read_data_block);
  ANYCCL_LATE_FUNCTION(archive, read_free);
  ANYCCL_LATE_FUNCTION(archive, read_new);
  ANYCCL_LATE_FUNCTION(archive, read_next_header);
  ANYCCL_LATE_FUNCTION(archive, read_open);
  ANYCCL_LATE_FUNCTION(archive, read_open_fd);
  ANYCCL_LATE_FUNCTION(archive, read_support_filter_bzip2);
  ANYCCL_LATE_FUNCTION(archive, read_support_filter_gzip);
  ANYCCL_LATE_FUNCTION(archive, read_support_filter_xz);
  ANYCCL_LATE_FUNCTION(archive, read_support_filter_zstd);
  ANYCCL_LATE_FUNCTION(archive, read_support_format_raw);
  ANYCCL_LATE_FUNCTION(archive, read_support_format_tar);
  ANYCCL_LATE_FUNCTION(archive, read_support_format_zip_seekable);
  ANYCCL_LATE_FUNCTION(archive, write_add_filter_xz);
  ANYCCL_LATE_FUNCTION(archive, write_close);
  ANYCCL_LATE_FUNCTION(archive, write_data);
  ANYCCL_LATE_FUNCTION(archive, write_free);
  ANYCCL_LATE_FUNCTION(archive, write_header);
  ANYCCL_LATE_FUNCTION(archive, write_new);
  ANYCCL_LATE_FUNCTION(archive, write_open);
  ANYCCL_LATE_FUNCTION(archive, write_set_bytes_per_block);
  ANYCCL_LATE_FUNCTION(archive, write_set_format_pax_restricted);
};

}  // namespace anyccl::release::artifact

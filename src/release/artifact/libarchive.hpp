#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <memory>

#include "release/support/lazy_library.hpp"

namespace anyccl::release::artifact {

// The functions of libarchive that are used. The library is loaded on the first call of get().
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

  LazyLibrary library{"libarchive.so.13", "libarchive-dev"};
  ANYCCL_LAZY_FUNCTION(archive, entry_filetype);
  ANYCCL_LAZY_FUNCTION(archive, entry_free);
  ANYCCL_LAZY_FUNCTION(archive, entry_hardlink);
  ANYCCL_LAZY_FUNCTION(archive, entry_mode);
  ANYCCL_LAZY_FUNCTION(archive, entry_new);
  ANYCCL_LAZY_FUNCTION(archive, entry_pathname);
  ANYCCL_LAZY_FUNCTION(archive, entry_set_hardlink);
  ANYCCL_LAZY_FUNCTION(archive, entry_set_mode);
  ANYCCL_LAZY_FUNCTION(archive, entry_set_mtime);
  ANYCCL_LAZY_FUNCTION(archive, entry_set_pathname);
  ANYCCL_LAZY_FUNCTION(archive, entry_set_size);
  ANYCCL_LAZY_FUNCTION(archive, entry_set_symlink);
  ANYCCL_LAZY_FUNCTION(archive, entry_size);
  ANYCCL_LAZY_FUNCTION(archive, entry_symlink);
  ANYCCL_LAZY_FUNCTION(archive, error_string);
  ANYCCL_LAZY_FUNCTION(archive, filter_bytes);
  ANYCCL_LAZY_FUNCTION(archive, read_data_block);
  ANYCCL_LAZY_FUNCTION(archive, read_free);
  ANYCCL_LAZY_FUNCTION(archive, read_header_position);
  ANYCCL_LAZY_FUNCTION(archive, read_new);
  ANYCCL_LAZY_FUNCTION(archive, read_next_header);
  ANYCCL_LAZY_FUNCTION(archive, read_open);
  ANYCCL_LAZY_FUNCTION(archive, read_open_fd);
  ANYCCL_LAZY_FUNCTION(archive, read_support_filter_bzip2);
  ANYCCL_LAZY_FUNCTION(archive, read_support_filter_gzip);
  ANYCCL_LAZY_FUNCTION(archive, read_support_filter_xz);
  ANYCCL_LAZY_FUNCTION(archive, read_support_filter_zstd);
  ANYCCL_LAZY_FUNCTION(archive, read_support_format_raw);
  ANYCCL_LAZY_FUNCTION(archive, read_support_format_tar);
  ANYCCL_LAZY_FUNCTION(archive, read_support_format_zip_seekable);
  ANYCCL_LAZY_FUNCTION(archive, write_add_filter_xz);
  ANYCCL_LAZY_FUNCTION(archive, write_close);
  ANYCCL_LAZY_FUNCTION(archive, write_data);
  ANYCCL_LAZY_FUNCTION(archive, write_free);
  ANYCCL_LAZY_FUNCTION(archive, write_header);
  ANYCCL_LAZY_FUNCTION(archive, write_new);
  ANYCCL_LAZY_FUNCTION(archive, write_open);
  ANYCCL_LAZY_FUNCTION(archive, write_set_bytes_per_block);
  ANYCCL_LAZY_FUNCTION(archive, write_set_filter_option);
  ANYCCL_LAZY_FUNCTION(archive, write_set_format_pax_restricted);
  ANYCCL_LAZY_FUNCTION(archive, write_set_format_zip);
};

}  // namespace anyccl::release::artifact

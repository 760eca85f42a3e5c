#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace anyccl::base {

// Nothing if the file cannot be read; errno then says why.
std::optional<std::string> read_file(const std::string& path);

// False, with errno set, if not everything was written.
bool write_all(int fd, std::string_view bytes);

// Writes beside `path` and renames, so that a reader sees the old content or the new. A device or pipe is written as
// is.
void replace_file(const std::string& path, std::string_view content);

// What matches the wildcards of `pattern` under `directory`, whose own name is taken literally. Sorted.
std::vector<std::string> find_paths(const std::string& directory, std::string_view pattern);

}  // namespace anyccl::base

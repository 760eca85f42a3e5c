// Some libraries keep their kernels in separate files, called a database. Each such file belongs to one processor as a
// whole.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace anyccl::release::fatbin {

const std::vector<std::string>& database_names();

// Returns the processor that a file of that library's database is for, if any. `path` is relative to the artifact's
// prefix.
std::optional<std::string> database_processor(const std::string& database, const std::string& path);

}  // namespace anyccl::release::fatbin

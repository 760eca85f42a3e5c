// Some libraries keep kernels in files of their own, which belong with one processor as a whole.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace anyccl::release::fatbin {

const std::vector<std::string>& database_names();

// The processor that a file of that library's database is for, by its path below the prefix.
std::optional<std::string> database_processor(const std::string& database, const std::string& path);

}  // namespace anyccl::release::fatbin

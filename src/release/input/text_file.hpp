#pragma once

#include <string>

namespace anyccl::release {

// Reads a UTF-8 file that a person may have saved in any editor. A byte-order mark is removed, and every line end
// becomes \n.
std::string read_text_file(const std::string& path);
std::string clean_text(std::string text, const std::string& origin);

}  // namespace anyccl::release

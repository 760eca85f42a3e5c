#pragma once

#include <string>

namespace anyccl::release {

// A file that a person may have saved: UTF-8, given without its byte-order mark and with \n for each line end.
std::string read_text_file(const std::string& path);
std::string clean_text(std::string text, const std::string& origin);

}  // namespace anyccl::release

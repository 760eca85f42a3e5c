#include "release/input/text_file.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "release/support/error.hpp"

namespace anyccl::release {

std::string read_text_file(const std::string& path) {
  constexpr size_t kMostMebibytes = 4;
  std::optional<std::string> text = base::read_file(path, (kMostMebibytes << 20) + 1);
  if (!text) throw_error("cannot read ", path, ": ", base::errno_text(errno));
  if (text->size() > kMostMebibytes << 20) throw_error(path, " is larger than the limit of ", kMostMebibytes, " MiB");
  return clean_text(*std::move(text), path);
}

std::string clean_text(std::string text, const std::string& origin) {
  if (text.find('\0') != std::string::npos) throw_error(origin, " is not in UTF-8 (is it UTF-16?); save it as UTF-8");
  size_t length = 0;
  for (size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[length++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(length);
  return text;
}

}  // namespace anyccl::release

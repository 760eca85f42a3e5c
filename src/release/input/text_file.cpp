#include "release/input/text_file.hpp"

#include <fcntl.h>

#include <array>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "release/refusal.hpp"

namespace anyccl::release {

std::string read_text_file(const std::string& path) {
  constexpr size_t kMostMebibytes = 4;
  const base::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 16384> block{};
  while (text.size() <= kMostMebibytes << 20) {
    const ssize_t got = file ? TEMP_FAILURE_RETRY(::read(file.get(), block.data(), block.size())) : -1;
    if (got < 0) refuse("cannot read ", path, ": ", base::errno_text(errno));
    if (got == 0) return clean_text(std::move(text), path);
    text.append(block.data(), static_cast<size_t>(got));
  }
  refuse(path, " is larger than the limit of ", kMostMebibytes, " MiB");
}

std::string clean_text(std::string text, const std::string& origin) {
  if (text.find('\0') != std::string::npos) refuse(origin, " is not in UTF-8 (is it UTF-16?); save it as UTF-8");
  size_t length = 0;
  for (size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[length++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(length);
  return text;
}

}  // namespace anyccl::release

#include "release/support/secrets.hpp"

#include "base/environment.hpp"
#include "release/support/pattern.hpp"

namespace anyccl::release {

std::string without_secrets(std::string text) {
  // A shorter one is a placeholder, and would be found in ordinary words.
  constexpr size_t kShortest = 8;
  for (const char* name : {"GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN",
                           "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}) {
    const std::string secret(base::trim(base::environment(name).value_or("")));
    if (secret.size() >= kShortest) text = base::replace_all(std::move(text), secret, "***");
  }
  static const Pattern password(R"((://[^/\s:@]*):[^/\s]+@)");
  if (text.find("://") != std::string::npos) password.replace_in(text, R"(\1:***@)");
  return text;
}

}  // namespace anyccl::release

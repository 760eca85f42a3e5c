#include "release/support/secrets.hpp"

#include "base/environment.hpp"
#include "base/text.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release {

std::string without_secrets(std::string text) {
  // A shorter value is only a placeholder, and masking it would damage ordinary words.
  constexpr size_t kShortest = 8;
  for (const char* name : {"GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN",
                           "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}) {
    const std::string secret(base::trim(base::environment(name).value_or("")));
    if (secret.size() >= kShortest) text = base::replace_all(std::move(text), secret, "***");
  }
  static const Regex password(R"((://[^/\s:@]*):[^/\s]+@)");
  if (text.find("://") != std::string::npos) password.replace_in(text, R"(\1:***@)");
  return text;
}

}  // namespace anyccl::release

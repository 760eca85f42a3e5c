#pragma once

#include <string>

namespace anyccl::release {

// Prepares text for a log or a report. Tokens and keys from the environment, and the password of any URL, become ***.
std::string without_secrets(std::string text);

}  // namespace anyccl::release

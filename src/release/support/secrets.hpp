#pragma once

#include <string>

namespace anyccl::release {

// For a log or a report: with *** for the tokens and keys in the environment, and for the password of any URL.
std::string without_secrets(std::string text);

}  // namespace anyccl::release

// Percent-encoding, for URLs and for any bytes in a stored format.
#pragma once

#include <string>

namespace anyccl::release {

// All but letters, digits, -._~ and `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");
std::string percent_decode(std::string_view text);

}  // namespace anyccl::release

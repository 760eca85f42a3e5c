// Percent-encoding, for URLs and for arbitrary bytes in a stored format.
#pragma once

#include <string>

namespace anyccl::release {

// Encodes every byte except letters, digits, -._~ and those in `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");
std::string percent_decode(std::string_view text);

}  // namespace anyccl::release

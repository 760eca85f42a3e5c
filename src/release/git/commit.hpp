#pragma once

#include <ctime>

#include "release/support/lists.hpp"

namespace anyccl::release::git {

struct Commit {
  std::string id;
  Names parents = {};
  std::time_t committed = 0;
  std::string author = {};
  std::string subject = {};
};

inline bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isxdigit(c) != 0; });
}

// Shortens a hash. Anything else, such as a version, is returned unchanged.
inline std::string short_id(const std::string& id) { return is_hash(id) ? id.substr(0, 10) : id; }

}  // namespace anyccl::release::git

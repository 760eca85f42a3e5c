// Reads settings of the form NAME=NUMBER,NAME=never.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/core/failure.hpp"

namespace anyccl::runtime {

inline constexpr size_t kNever = SIZE_MAX;

// `fields` pairs each name with a pointer to a member of `tuning`.
template <class Fields, class Tuning>
void apply_overrides(const char* variable, const std::string& overrides, const Fields& fields, Tuning& tuning) {
  for (const std::string& item : base::split(overrides, ',')) {
    if (base::trim(item).empty()) continue;
    const size_t equals = std::min(item.find('='), item.size());
    const std::string_view name = base::trim(std::string_view(item).substr(0, equals));
    const std::string_view text = base::trim(std::string_view(item).substr(std::min(equals + 1, item.size())));
    const std::optional<size_t> value = text == "never" ? kNever : base::parse_number<size_t>(text);
    const auto field = std::ranges::find(fields, name, [](const auto& entry) { return entry.first; });
    if (field != fields.end() && value) {
      tuning.*field->second = *value;
      continue;
    }
    std::vector<std::string> names;
    names.reserve(fields.size());
    for (const auto& entry : fields) names.emplace_back(entry.first);
    fail(ANYCCL_INVALID_ARGUMENT, variable, " has '", item, "'; expected NAME=NUMBER or NAME=never, with NAME one of ",
         base::join(names, ", "));
  }
}

}  // namespace anyccl::runtime

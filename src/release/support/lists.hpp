// Helpers for short lists whose order matters.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace anyccl::release {

using Names = std::vector<std::string>;

inline bool has(const Names& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

inline void add_new(Names& names, const Names& more) {
  for (const std::string& name : more) {
    if (!has(names, name)) names.push_back(name);
  }
}

// Returns null if no item has that name.
template <class Item>
const Item* find_named(const std::vector<Item>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found != items.end() ? &*found : nullptr;
}

template <class Item>
Names names_of(const std::vector<Item>& items) {
  Names names;
  names.reserve(items.size());
  for (const Item& item : items) names.push_back(item.name);
  return names;
}

}  // namespace anyccl::release

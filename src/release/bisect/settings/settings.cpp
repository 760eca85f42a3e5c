#include "release/bisect/settings/settings.hpp"

#include "base/cache_folder.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;

template <class Group>
Names all_flags(const Group& group) {
  Names words;
  Group::fields(group, [&]<class Value>(const std::string& name, const Value& value) {
    if constexpr (std::is_same_v<Value, bool>) {
      if (value) words.push_back("--" + name);
    } else if constexpr (std::is_same_v<Value, Names>) {
      for (const std::string& item : value) words.push_back(base::concat("--", name, "=", item));
    } else {
      words.push_back(base::concat("--", name, "=", value));
    }
  });
  return words;
}

template <class Group>
Names changed_flags(const Group& group) {
  Names words = all_flags(group);
  std::erase_if(words, [usual = all_flags(Group())](const std::string& word) { return has(usual, word); });
  return words;
}

}  // namespace

Names flags_of(const RangeSettings& settings) { return changed_flags(settings); }
Names flags_of(const BuildSettings& settings) { return changed_flags(settings); }

Names flags_of(const TestSettings& settings) {
  TestSettings flags_alone = settings;
  flags_alone.command.clear();
  Names words = changed_flags(flags_alone);
  if (!settings.command.empty()) words.emplace_back("--");
  words.insert(words.end(), settings.command.begin(), settings.command.end());
  return words;
}

fs::path bisect_folder() {
  const std::optional<std::string> cache = base::cache_folder();
  if (!cache) throw_error("there is no folder for builds and journals; set ANYCCL_CACHE_DIR");
  return fs::absolute(*cache) / "bisect-1";
}

}  // namespace anyccl::release::bisect

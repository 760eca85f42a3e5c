#include "release/bisect/settings.hpp"

#include <unistd.h>

#include "base/cache_folder.hpp"
#include "release/digest.hpp"
#include "release/refusal.hpp"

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

// Any other file may be one that the command writes.
bool is_program(const fs::path& path) {
  std::error_code unreadable;
  const bool is_script = has({".sh", ".bash", ".py", ".pl", ".cmake"}, path.extension().string());
  return fs::is_regular_file(path, unreadable) && access(path.c_str(), is_script ? R_OK : R_OK | X_OK) == 0;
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

std::string fingerprint(const Names& words) {
  Digest digest;
  for (const std::string& word : words) {
    digest.add(word + '\0');
    Names paths = base::split(word, ' ');
    add_new(paths, {word});
    for (const std::string& path : paths) {
      if (is_program(path)) digest.add(sha256_of(OpenFile(path)));
    }
  }
  return digest.hex().substr(0, 16);
}

fs::path bisect_folder() {
  const std::optional<std::string> cache = base::cache_folder();
  if (!cache) refuse("there is no folder for builds and journals; set ANYCCL_CACHE_DIR");
  return fs::absolute(*cache) / "bisect-1";
}

}  // namespace anyccl::release::bisect

#include "release/files/inputs.hpp"

#include "release/files/folders.hpp"

namespace anyccl::release {
namespace {

namespace fs = std::filesystem;

void refuse_to_replace(const std::string& place, const std::string* input) {
  if (input != nullptr) throw_error("writing ", place, " would replace the input ", *input, "; name another output");
}

}  // namespace

Inputs::Inputs(const Names& paths) {
  for (const std::string& input : paths) {
    if (input.empty()) continue;
    const auto add = [&](const fs::path& path) {
      struct stat status = {};
      return lstat(path.c_str(), &status) == 0 &&
             inputs_and_folders_above_.try_emplace({status.st_dev, status.st_ino}, input).second;
    };
    if (struct stat status = {}; stat(input.c_str(), &status) == 0) inputs_[{status.st_dev, status.st_ino}] = input;
    fs::path step = resolved_path(input);
    while (add(step) && step.has_relative_path()) step = step.parent_path();
    add(input);  // It may be a link to the real file.
  }
}

const std::string* Inputs::find(int folder, const std::string& name, int flags) const {
  struct stat status = {};
  if (empty() || fstatat(folder, name.c_str(), &status, flags) != 0) return nullptr;
  const auto found = inputs_and_folders_above_.find({status.st_dev, status.st_ino});
  return found != inputs_and_folders_above_.end() ? &found->second : nullptr;
}

const std::string* Inputs::find(const fs::path& place) const {
  return empty() ? nullptr : find(AT_FDCWD, resolved_path(place), 0);
}

bool Inputs::are_in(const fs::path& place) const { return find(place) != nullptr; }

void Inputs::expect_none_in(const fs::path& place) const { refuse_to_replace(place, find(place)); }

void Inputs::expect_none_in(int folder, const std::string& name, const std::string& shown) const {
  refuse_to_replace(shown, find(folder, name, AT_SYMLINK_NOFOLLOW));
}

void Inputs::expect_outside(const fs::path& place) const {
  const fs::path resolved = resolved_path(place);
  for (fs::path step = resolved;; step = step.parent_path()) {
    struct stat status = {};
    const auto found = stat(step.c_str(), &status) == 0 ? inputs_.find({status.st_dev, status.st_ino}) : inputs_.end();
    if (found != inputs_.end()) {
      throw_error(place.string(), step == resolved ? " is" : " lies in", " the input ", found->second,
                  ", which is never changed; name another output");
    }
    if (!step.has_relative_path()) return;
  }
}

}  // namespace anyccl::release

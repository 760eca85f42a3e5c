#include "release/artifact/folder.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>

#include "base/files.hpp"
#include "release/input/text_file.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::artifact {

namespace fs = std::filesystem;

std::vector<std::string> read_manifest(const fs::path& folder) {
  const std::string path = folder / kManifest;
  if (!fs::exists(path)) throw_error("there is no ", path, "; is ", folder.string(), " an artifact's folder?");
  return parse_manifest(read_text_file(path), path);
}

std::vector<std::string> parse_manifest(const std::string& text, const std::string& origin) {
  std::vector<std::string> prefixes;
  for (const std::string& line : base::split(clean_text(text, origin), '\n')) {
    if (base::trim(line).empty()) continue;
    const fs::path prefix = (fs::path(base::trim(line)) / "").lexically_normal().parent_path();
    if (prefix.empty() || prefix.is_absolute() || *prefix.begin() == "..")
      throw_error(origin, ": the prefix '", base::trim(line), "' is not a folder inside the artifact");
    if (std::ranges::count(prefixes, prefix.string()) == 0) prefixes.push_back(prefix);
  }
  return prefixes;
}

std::string manifest_text(const std::vector<std::string>& prefixes) { return base::join(prefixes, "\n") + "\n"; }

void write_manifest(const fs::path& folder, const std::vector<std::string>& prefixes) {
  base::replace_file(folder / kManifest, manifest_text(prefixes));
}

void expect_replaceable(const fs::path& place) {
  const fs::file_status status = fs::symlink_status(place);
  if (fs::exists(status) && !(fs::is_directory(status) && (fs::is_empty(place) || fs::exists(place / kManifest))))
    throw_error(place.string(), " is in the way, and is no artifact");
}

void replace_folder(const fs::path& made, const fs::path& place) {
  if (!fs::exists(place)) return fs::rename(made, place);
  if (renameat2(AT_FDCWD, made.c_str(), AT_FDCWD, place.c_str(), RENAME_EXCHANGE) == 0) return;
  // Some file systems cannot exchange two names, so there the place is empty for a moment.
  const fs::path old = made.string() + ".old";
  fs::rename(place, old);
  try {
    fs::rename(made, place);
  } catch (const fs::filesystem_error&) {
    fs::rename(old, place);
    throw;
  }
}

void move_into_place(const fs::path& made, const fs::path& place) {
  expect_replaceable(place);
  replace_folder(made, place);
}

std::vector<std::string> list_prefix(const fs::path& folder, const std::string& prefix,
                                     const std::vector<std::string>& prefixes) {
  const fs::path root = folder / prefix;
  std::vector<std::string> paths;
  if (!fs::exists(root)) return paths;
  for (fs::recursive_directory_iterator entry(root), end; entry != end; ++entry) {
    const std::string path = entry->path().lexically_relative(root);
    if (std::ranges::count(prefixes, base::concat(prefix, "/", path)) != 0) {
      entry.disable_recursion_pending();
      continue;
    }
    // A copy of the link may point back into the original. Copying the prefix behind it would then overwrite the
    // original's files.
    const auto is_behind = [&](const std::string& other) {
      return other.starts_with(base::concat(prefix, "/", path, "/"));
    };
    if (entry->is_symlink() && std::ranges::any_of(prefixes, is_behind))
      throw_error("a prefix lies behind the link ", entry->path().string(), "; name the folder itself in ", kManifest);
    paths.push_back(path);
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace anyccl::release::artifact

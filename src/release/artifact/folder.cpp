#include "release/artifact/folder.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "release/binary/bytes.hpp"

namespace anyccl::release::artifact {

namespace fs = std::filesystem;

std::vector<std::string> read_manifest(const fs::path& folder) {
  const std::string path = folder / kManifest;
  std::optional<std::string> text = base::read_file(path);
  if (!text)
    refuse("cannot read ", path, ": ", base::errno_text(errno), "; is ", folder.string(), " an artifact's folder?");
  if (text->starts_with("\xEF\xBB\xBF")) text->erase(0, 3);
  if (text->find('\0') != std::string::npos) refuse(path, " is not in UTF-8");
  std::ranges::replace(*text, '\r', '\n');
  std::vector<std::string> prefixes;
  for (const std::string& line : base::split(*text, '\n')) {
    if (base::trim(line).empty()) continue;
    const fs::path prefix = (fs::path(base::trim(line)) / "").lexically_normal().parent_path();
    if (prefix.empty() || prefix.is_absolute() || *prefix.begin() == "..")
      refuse(path, ": the prefix '", base::trim(line), "' is not a folder inside the artifact");
    if (std::ranges::count(prefixes, prefix.string()) == 0) prefixes.push_back(prefix);
  }
  return prefixes;
}

void write_manifest(const fs::path& folder, const std::vector<std::string>& prefixes) {
  base::replace_file(folder / kManifest, base::join(prefixes, "\n") + "\n");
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
    // A copy of the link may lead back to the original, which a copy of that prefix would then be written over.
    const auto is_behind = [&](const std::string& other) {
      return other.starts_with(base::concat(prefix, "/", path, "/"));
    };
    if (entry->is_symlink() && std::ranges::any_of(prefixes, is_behind))
      refuse("a prefix lies behind the link ", entry->path().string(), "; name the folder itself in ", kManifest);
    paths.push_back(path);
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace anyccl::release::artifact

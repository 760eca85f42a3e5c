#include "release/fatbin/databases.hpp"

#include <algorithm>
#include <span>

#include "base/text.hpp"

namespace anyccl::release::fatbin {
namespace {

using Path = std::span<const std::string>;
using Found = std::optional<std::string>;

// Finds a processor's name in a file name. Ids have three characters up to gfx9 and four after it, so a suffix, such as
// the count of compute units in MIOpen's gfx942130, can be cut off.
Found processor_in(const std::string& name) {
  for (size_t at = name.find("gfx"); at != std::string::npos; at = name.find("gfx", at + 1)) {
    const size_t length = name[at + 3] == '1' ? 4 : 3;
    const std::string id = name.substr(at + 3, length);
    if (id.size() == length && std::isdigit(id[0]) != 0 &&
        id.find_first_not_of("0123456789abcdef") == std::string::npos)
      return "gfx" + id;
  }
  return std::nullopt;
}

Found processor_of_folder(const std::string& name) {
  return name.starts_with("gfx") ? processor_in(name) : std::nullopt;
}

// Returns what follows these folders in the path. It is empty if they are not in the path.
Path below(Path path, std::initializer_list<std::string_view> folders) {
  return {std::ranges::search(path, folders).end(), path.end()};
}

bool ends_with_any(const std::string& name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

Found tensile_library(Path path, const std::string& library) {
  const Path rest = below(path, {library, "library"});
  if (rest.empty()) return std::nullopt;
  if (Found folder = rest.size() > 1 ? processor_of_folder(rest[0]) : std::nullopt) return folder;
  return ends_with_any(path.back(), {".co", ".hsaco", ".dat"}) ? processor_in(path.back()) : std::nullopt;
}

Found miopen(Path path) {
  const std::string& name = path.back();
  const bool in_database =
      !below(path, {"miopen", "db"}).empty() && ends_with_any(name, {".kdb", ".model", ".db.txt", ".fdb.txt"});
  return in_database || (name.starts_with("libMIOpenCK") && name.ends_with(".so")) ? processor_in(name) : std::nullopt;
}

Found first_processor_folder(Path path) {
  for (size_t i = 0; i + 1 < path.size(); ++i) {
    if (Found folder = processor_of_folder(path[i])) return folder;
  }
  return std::nullopt;
}

}  // namespace

const std::vector<std::string>& database_names() {
  static const std::vector<std::string> names = {"rocblas", "hipblaslt",         "hipsparselt",
                                                 "miopen",  "hipkernelprovider", "hotswap_cache"};
  return names;
}

std::optional<std::string> database_processor(const std::string& database, const std::string& path) {
  const std::vector<std::string> parts = base::split(path, '/');
  if (database == "miopen") return miopen(parts);
  if (database == "hipkernelprovider") return first_processor_folder(below(parts, {"engines", "arch_content"}));
  if (database == "hotswap_cache") return first_processor_folder(below(parts, {"share", "rocjitsu", "translations"}));
  return tensile_library(parts, database);
}

}  // namespace anyccl::release::fatbin

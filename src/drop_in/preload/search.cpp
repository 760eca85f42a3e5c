#include "drop_in/preload/search.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <set>
#include <vector>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "drop_in/loaded_paths.hpp"
#include "drop_in/preload/elf_file.hpp"

namespace anyccl::drop_in {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<std::string>;

constexpr Product kNccl = {"libnccl.so.2", "libnccl.so", "ANYCCL_NCCL_LIBRARY"};
constexpr Product kRccl = {"librccl.so.1", "librccl.so", "ANYCCL_RCCL_LIBRARY"};

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

struct SearchPath {
  Folders first;   // Run paths and LD_LIBRARY_PATH.
  Folders system;  // The loader asks its cache before it searches these.
};

// Returns the folders that the loader searches on behalf of the object with that code, or else of the program.
SearchPath search_path_of(const void* code) {
  Dl_info info = {};
  void* object = nullptr;
  if (dladdr1(code, &info, &object, RTLD_DL_LINKMAP) == 0) object = _r_debug.r_map;
  Dl_serinfo sizes = {};
  if (dlinfo(object, RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  std::vector<Dl_serinfo> room(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(object, RTLD_DI_SERINFO, room.data()) != 0) return {};
  Folders all;
  const Dl_serpath* const entries = room[0].dls_serpath;
  for (const Dl_serpath* entry = entries; entry != entries + sizes.dls_cnt; ++entry) all.emplace_back(entry->dls_name);
  const auto is_system = [](const std::string& folder) {
    return folder.starts_with("/lib") || folder.starts_with("/usr/lib");
  };
  const auto system = std::find_if_not(all.rbegin(), all.rend(), is_system).base();
  return {{all.begin(), system}, {system, all.end()}};
}

// The loader has no function that only looks into its cache, but the file holds each path as a plain string.
std::optional<std::string> in_loader_cache(const std::string& name) {
  static const auto* const kCache = new std::string(base::read_file("/etc/ld.so.cache").value_or(""));
  const size_t end = kCache->find("/" + name + '\0');
  if (end == std::string::npos) return std::nullopt;
  return kCache->c_str() + kCache->rfind('\0', end) + 1;
}

std::optional<std::string> find(const std::string& name, const SearchPath& path) {
  if (name.find('/') != std::string::npos) return is_file(name) ? std::optional(name) : std::nullopt;
  const auto in_folders = [&](const Folders& folders) -> std::optional<std::string> {
    for (const fs::path folder : folders) {
      if (is_file(folder / name)) return folder / name;
    }
    return std::nullopt;
  };
  std::optional<std::string> found = in_folders(path.first);
  if (!found) found = in_loader_cache(name);
  return found && is_file(*found) ? found : in_folders(path.system);
}

Folders expand(const std::string& run_path, const std::string& file) {
  const std::string origin = fs::absolute(file).parent_path();
  Folders folders =
      base::split(base::replace_all(base::replace_all(run_path, "${ORIGIN}", origin), "$ORIGIN", origin), ':');
  std::erase(folders, "");
  return folders;
}

Folders joined(Folders first, const Folders& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

const Product* product_of(std::string_view path) {
  const std::string_view name = file_name(path);
  return name.starts_with(kNccl.stem) ? &kNccl : name.starts_with(kRccl.stem) ? &kRccl : nullptr;
}

std::optional<RealLibrary> named_library(const Product& product) {
  const std::optional<fs::path> named = base::environment(product.variable);
  if (!named) return std::nullopt;
  for (const fs::path& path : {*named, *named / product.soname, *named / "lib" / product.soname}) {
    if (is_file(path)) return RealLibrary{&product, path};
  }
  throw std::runtime_error(base::concat(product.variable, " is ", named->string(), ", but there is no such library"));
}

std::optional<RealLibrary> loaded_library(const Product* product) {
  for (const std::string& path : loaded_paths()) {
    const Product* const its = product_of(path);
    if (its != nullptr && (product == nullptr || its == product)) return RealLibrary{its, path};
  }
  return std::nullopt;
}

// Like the loader, this goes breadth first, and skips what is loaded already. DT_RPATH comes before LD_LIBRARY_PATH and
// also serves the dependencies' dependencies, whereas DT_RUNPATH comes after it and does not.
std::optional<NeededLibrary> library_needed_by(const std::string& name, const void* caller) {
  const std::optional<std::string> opened =
      find(name, name.find('/') == std::string::npos ? search_path_of(caller) : SearchPath());
  if (const Product* const product = product_of(name)) return NeededLibrary{product, name, opened};
  if (!opened) return std::nullopt;

  std::set<std::string, std::less<>> known;
  for (const std::string& path : loaded_paths()) known.emplace(file_name(path));
  // This library has no run path, so it gets what all objects have in common.
  const SearchPath common = search_path_of(reinterpret_cast<const void*>(&library_needed_by));
  for (std::deque<std::pair<std::string, Folders>> queue = {{*opened, {}}}; !queue.empty(); queue.pop_front()) {
    const auto [file, handed_down] = queue.front();
    const ElfFile::Dependencies dependencies = ElfFile(file).dependencies();
    const Folders own = expand(dependencies.run_path, file);
    const Folders inherited = dependencies.run_path_is_inherited ? joined(own, handed_down) : handed_down;
    const SearchPath path{
        dependencies.run_path_is_inherited ? joined(inherited, common.first) : joined(common.first, own),
        common.system};
    for (const std::string& needed : dependencies.names) {
      if (!known.insert(needed).second) continue;
      const std::optional<std::string> found = find(needed, path);
      if (const Product* const product = product_of(needed)) return NeededLibrary{product, needed, found};
      if (found) queue.emplace_back(*found, inherited);
    }
  }
  return std::nullopt;
}

}  // namespace anyccl::drop_in

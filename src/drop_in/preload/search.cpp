#include "drop_in/preload/search.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/path_list.hpp"

namespace anyccl::drop_in {
namespace {

namespace fs = std::filesystem;

constexpr Product kNccl = {"libnccl.so.2", "libnccl.so", "ANYCCL_NCCL_LIBRARY"};
constexpr Product kRccl = {"librccl.so.1", "librccl.so", "ANYCCL_RCCL_LIBRARY"};

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// The two export the same names, so a process gets only one. Where it could have both, its machine's GPUs decide.
std::array<const Product*, 2> products() {
  const bool is_amd = access("/dev/kfd", F_OK) == 0 && access("/dev/nvidiactl", F_OK) != 0;
  return is_amd ? std::array{&kRccl, &kNccl} : std::array{&kNccl, &kRccl};
}

// Returns the folders of a Python interpreter's packages, in the order in which it searches them.
std::vector<std::string> python_folders(const char* program) {
  std::error_code ignored;
  const fs::path interpreter = fs::read_symlink("/proc/self/exe", ignored);
  const std::string name = interpreter.filename();
  if (!name.starts_with("python")) return {};
  std::vector<std::string> folders = base::path_list("PYTHONPATH");
  const auto add_prefix = [&](const fs::path& prefix) {
    const std::string version = name.starts_with("python3.") ? name : "python3.*";
    for (const std::string& below : {"local/lib/" + version, "lib*/" + version, std::string("lib/python3")})
      std::ranges::copy(base::find_paths(prefix, below + "/*-packages"), std::back_inserter(folders));
  };
  // Python finds its virtual environment by the path under which it was started, which is usually a symbolic link.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const char* const started_as = std::string_view(program).find('/') != std::string::npos
                                     ? program
                                     : reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  const fs::path environment = fs::absolute(started_as, ignored).lexically_normal().parent_path().parent_path();
  if (const std::optional<std::string> settings = base::read_file(environment / "pyvenv.cfg")) {
    add_prefix(environment);
    if (base::lower_case(*settings).find("include-system-site-packages = true") == std::string::npos) return folders;
  }
  const std::optional<std::string> home = base::environment("HOME");
  if (home && !base::environment("PYTHONNOUSERSITE"))
    add_prefix(base::environment("PYTHONUSERBASE").value_or(*home + "/.local"));
  add_prefix(interpreter.parent_path().parent_path());
  return folders;
}

std::optional<RealLibrary> in_wheels(const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    for (const char* pattern :
         {"nvidia/nccl/lib/libnccl.so.2", "_rocm_sdk_libraries*/lib/librccl.so.1", "torch/lib/librccl.so"}) {
      const std::vector<std::string> paths = base::find_paths(folder, pattern);
      if (!paths.empty()) return RealLibrary{product_of(paths[0]), paths[0]};
    }
  }
  return std::nullopt;
}

// Returns the program's run paths, LD_LIBRARY_PATH and the system's folders, in the loader's order.
std::vector<std::string> loader_folders() {
  link_map* const program = _r_debug.r_map;
  Dl_serinfo sizes = {};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  std::vector<Dl_serinfo> room(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(program, RTLD_DI_SERINFO, room.data()) != 0) return {};
  std::vector<std::string> folders;
  const Dl_serpath* const first = room[0].dls_serpath;
  for (const Dl_serpath* entry = first; entry != first + sizes.dls_cnt; ++entry) folders.emplace_back(entry->dls_name);
  return folders;
}

std::optional<RealLibrary> in_folders(const std::vector<std::string>& folders) {
  for (const Product* product : products()) {
    for (const fs::path folder : folders) {
      if (is_file(folder / product->soname)) return RealLibrary{product, folder / product->soname};
    }
  }
  return std::nullopt;
}

// The loader has no function that only looks into its cache, but the file holds each path as a plain string.
std::optional<RealLibrary> in_loader_cache() {
  const std::string cache = base::read_file("/etc/ld.so.cache").value_or("");
  for (const Product* product : products()) {
    const size_t end = cache.find(std::string("/") + product->soname + '\0');
    if (end == std::string::npos) continue;
    const std::string path = cache.c_str() + cache.rfind('\0', end) + 1;
    if (is_file(path)) return RealLibrary{product, path};
  }
  return std::nullopt;
}

}  // namespace

const Product* product_of(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with(kNccl.stem) ? &kNccl : name.starts_with(kRccl.stem) ? &kRccl : nullptr;
}

std::optional<RealLibrary> named_library() {
  for (const Product* product : products()) {
    const std::optional<fs::path> named = base::environment(product->variable);
    if (!named) continue;
    for (const fs::path& path : {*named, *named / product->soname, *named / "lib" / product->soname}) {
      if (is_file(path)) return RealLibrary{product, path};
    }
    throw std::runtime_error(
        base::concat(product->variable, " is ", named->string(), ", but there is no such library"));
  }
  return std::nullopt;
}

std::optional<RealLibrary> loaded_library() {
  std::optional<RealLibrary> found;
  const auto look = [](dl_phdr_info* object, size_t /*size*/, void* result) {
    const Product* const product = product_of(object->dlpi_name);
    if (product != nullptr) *static_cast<std::optional<RealLibrary>*>(result) = {product, object->dlpi_name};
    return product != nullptr ? 1 : 0;
  };
  dl_iterate_phdr(look, &found);
  return found;
}

std::optional<RealLibrary> expected_library(const char* program, const std::string& opened) {
  // The frameworks' wheels take their own copy before any other. A .pth file can add folders that only `opened` shows.
  std::vector<std::string> packages = python_folders(program);
  constexpr std::string_view kPackages = "-packages/";
  if (const size_t at = opened.find(kPackages); at != std::string::npos)
    packages.push_back(opened.substr(0, at + kPackages.size()));
  if (std::optional<RealLibrary> found = in_wheels(packages)) return found;

  // The loader asks its cache before it searches the system's folders, which end the list.
  const std::vector<std::string> folders = loader_folders();
  const auto is_system = [](const std::string& folder) {
    return folder.starts_with("/lib") || folder.starts_with("/usr/lib");
  };
  const auto system = std::find_if_not(folders.rbegin(), folders.rend(), is_system).base();
  if (std::optional<RealLibrary> found = in_folders({folders.begin(), system})) return found;
  if (std::optional<RealLibrary> found = in_loader_cache()) return found;
  return in_folders({system, folders.end()});
}

}  // namespace anyccl::drop_in

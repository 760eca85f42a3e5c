#include "release/bisect/builds/environment.hpp"

#include "base/environment.hpp"
#include "base/files.hpp"
#include "release/process/shell.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;
using base::concat;

// The deeper folders are where wheels and Debian's packages put their libraries.
std::optional<std::string> find_library(const fs::path& prefix, const std::string& name) {
  for (const char* folder : {"lib/", "lib64/", "", "*/", "*/*/", "*/*/lib/", "*/lib/*/"}) {
    for (const char* ending : {".so", ".so.[0-9]*"}) {
      for (const std::string& path : base::find_paths(prefix, concat(folder, name, ending))) {
        if (fs::is_regular_file(path)) return path;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Environment::Environment(const std::string& commit, const fs::path& prefix, const Names& families) {
  if (prefix.string().find(':') != std::string::npos)
    throw_error("the folder ", prefix.string(), " cannot be in PATH, as it has a colon in its name");
  values_ = {{"ANYCCL_BISECT_COMMIT", commit},
             {"ANYCCL_BISECT_PREFIX", prefix},
             {"ROCM_PATH", prefix},
             {"THEROCK_BIN_DIR", prefix / "bin"},
             {"AMDGPU_FAMILIES", families.empty() ? std::nullopt : std::optional(base::join(families, ";"))}};
  Names libraries = {prefix / "lib"};
  if (fs::is_directory(prefix / "lib64")) libraries.push_back(prefix / "lib64");
  for (const auto& [variable, name] :
       {std::pair("ANYCCL_NCCL_LIBRARY", "libnccl"), {"ANYCCL_RCCL_LIBRARY", "librccl"}}) {
    const std::optional<std::string>& path = values_[variable] = find_library(prefix, name);
    if (path) add_new(libraries, {fs::path(*path).parent_path()});
  }
  search_paths_ = {
      {"PATH", prefix / "bin"}, {"LD_LIBRARY_PATH", base::join(libraries, ":")}, {"CMAKE_PREFIX_PATH", prefix}};
}

Variables Environment::variables() const {
  Variables variables = values_;
  std::erase_if(variables, [](const auto& entry) { return !entry.second; });
  for (const auto& [name, folders] : search_paths_) {
    std::optional<std::string> own = base::environment(name.c_str());
    if (!own && name == "PATH") own = "/usr/bin:/bin";
    variables[name] = own ? concat(folders, ":", *own) : folders;
  }
  return variables;
}

std::string Environment::script() const {
  std::string text;
  const auto save = [&](const std::string& name) {
    std::string saved = "anyccl_saved_" + name;
    text += concat(saved, "=${", saved, "-${", name, "-}}\n");
    return saved;
  };
  for (const auto& [name, value] : values_) {
    const std::string saved = save(name);
    text += value ? concat("export ", name, "=", shell_word(*value), "\n")
                  : concat("export ", name, "=\"$", saved, "\"; [ -n \"$", name, "\" ] || unset ", name, "\n");
  }
  for (const auto& [name, folders] : search_paths_) {
    const std::string saved = save(name);
    text += concat("export ", name, "=", shell_word(folders), "\"${", saved, ":+:$", saved, "}\"\n");
  }
  return text;
}

}  // namespace anyccl::release::bisect

#include "runtime/gpu/library_paths.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/path_list.hpp"
#include "base/text.hpp"

namespace anyccl::runtime {
namespace {

namespace fs = std::filesystem;

#if defined(__aarch64__)
constexpr const char* kDebianLibraries = "/usr/lib/aarch64-linux-gnu";
#else
constexpr const char* kDebianLibraries = "/usr/lib/x86_64-linux-gnu";
#endif

class Candidates {
 public:
  explicit Candidates(const LibraryKind& kind) : kind_(kind) {
    for (const std::string& folder : base::path_list("PYTHONPATH")) add_wheels(folder, "", "PYTHONPATH");
    // In the Python package, this library is in site-packages/anyccl/lib.
    const fs::path own_file = base::path_of_code(reinterpret_cast<const void*>(&candidate_paths));
    const fs::path package = own_file.lexically_normal().parent_path().parent_path();
    if (package.filename() == "anyccl") add_wheels(package.parent_path(), "", "beside the anyccl package");
    for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
      if (const auto prefix = base::environment(variable)) add_python_prefix(*prefix, variable);
    }
    if (const auto prefix = base::environment("CONDA_PREFIX")) add_folder(*prefix + "/lib", "CONDA_PREFIX");
    add_active_python();

    for (const std::string& folder : base::path_list("LD_LIBRARY_PATH")) add_folder(folder, "LD_LIBRARY_PATH");
    add(kind.soname, "the dynamic loader");

    if (const auto prefix = base::environment(kind.home_variable)) add_folder(*prefix + "/lib", kind.home_variable);
    for (const char* folder : {kDebianLibraries, "/usr/lib64", "/usr/local/lib"}) add_folder(folder, "system folders");
    add_folder(kind.usual_folder, "system folders");
    std::vector<std::string> versioned = base::find_paths("/opt", base::concat("rocm-*/lib/", kind.soname));
    std::ranges::sort(versioned, [](const auto& a, const auto& b) { return strverscmp(a.c_str(), b.c_str()) > 0; });
    for (const std::string& path : versioned) add(path, "system folders");
  }

  const std::vector<Attempt>& list() const { return list_; }

 private:
  void add(const std::string& path, const char* source) {
    if (std::ranges::count(list_, path, &Attempt::path) == 0) list_.push_back({path, source, ""});
  }

  void add_folder(const std::string& folder, const char* source) { add(folder + "/" + kind_.soname, source); }

  void add_wheels(const std::string& root, std::string_view site_packages, const char* source) {
    for (const std::string& pattern : kind_.in_wheels) {
      for (const std::string& path : base::find_paths(root, base::concat(site_packages, pattern))) add(path, source);
    }
  }

  void add_python_prefix(const std::string& prefix, const char* source) {
    add_wheels(prefix, "lib/python3*/*-packages/", source);
    add_wheels(prefix, "local/lib/python3*/*-packages/", source);
  }

  void add_active_python() {
    for (const std::string& folder : base::path_list("PATH")) {
      if (access((folder + "/python3").c_str(), F_OK) != 0) continue;
      const std::string prefix = (fs::path(folder) / "..").lexically_normal().parent_path();
      const std::optional<std::string> home = base::environment("HOME");
      if (home && access((prefix + "/pyvenv.cfg").c_str(), F_OK) != 0)
        add_python_prefix(*home + "/.local", "pip's user folder");
      return add_python_prefix(prefix, "the python3 on PATH");
    }
  }

  const LibraryKind& kind_;
  std::vector<Attempt> list_;
};

}  // namespace

std::vector<Attempt> candidate_paths(const LibraryKind& kind) { return Candidates(kind).list(); }

std::optional<base::SharedLibrary> open_first(const std::vector<LibraryKind>& kinds,
                                              std::vector<std::string>* refused) {
  for (const LibraryKind& kind : kinds) {
    if (const auto loaded = base::SharedLibrary::already_loaded(kind.soname)) return loaded;
  }
  for (const LibraryKind& kind : kinds) {
    for (Attempt& attempt : candidate_paths(kind)) {
      if (const auto library = base::SharedLibrary::open(attempt.path, attempt.error)) return library;
      // If it is a dependency that is missing, the loader's message begins with its name.
      const bool exists = attempt.path == kind.soname ? !attempt.error.starts_with("cannot open shared object file")
                                                      : access(attempt.path.c_str(), F_OK) == 0;
      const std::string reason = attempt.path + ": " + attempt.error;
      if (refused != nullptr && exists && std::ranges::count(*refused, reason) == 0) refused->push_back(reason);
    }
  }
  return std::nullopt;
}

}  // namespace anyccl::runtime

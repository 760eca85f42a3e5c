#include "cli/commands/bitcode_report.hpp"

#include <fmt/format.h>

#include <charconv>
#include <filesystem>
#include <fstream>

#include "anyccl/anyccl.h"
#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/path_list.hpp"
#include "base/shared_library.hpp"
#include "base/text.hpp"

namespace anyccl::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kManifestVersion = 1;
constexpr int kLlvmOfOldestTriton = 21;

// Returns the path of the compiler library of the Triton that Python would import.
std::optional<std::string> find_triton(const fs::path& library_folder) {
  std::vector<std::pair<std::string, std::string>> places;
  for (const std::string& folder : base::path_list("PYTHONPATH")) places.emplace_back(folder, "");
  // An installed libanyccl is in site-packages/anyccl/lib.
  places.emplace_back(library_folder.parent_path().parent_path(), "");
  std::vector<std::string> prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = base::environment(variable)) prefixes.push_back(*prefix);
  }
  for (const std::string& folder : base::path_list("PATH")) {
    if (!base::find_paths(folder, "python3").empty()) prefixes.push_back(folder + "/..");
  }
  for (const std::string& prefix : prefixes) {
    for (const char* below : {"lib/python3*/*-packages/", "local/lib/python3*/*-packages/"})
      places.emplace_back(prefix, below);
  }
  for (const auto& [folder, below] : places) {
    const std::vector<std::string> found = base::find_paths(folder, below + "triton/_C/libtriton.so");
    if (!found.empty()) return found.front();
  }
  return std::nullopt;
}

// Triton's LLVM is usually a snapshot such as "22.0.0git". That predates release 22, so it can only read the bitcode of
// 21.
std::optional<int> newest_llvm_readable_by(const std::string& triton) {
  constexpr std::string_view kLabel = "LLVM version ";
  std::ifstream file(triton, std::ios::binary);
  for (std::string text; std::getline(file, text, '\0');) {
    const size_t at = text.find(kLabel);
    if (at == std::string::npos) continue;
    int major = 0;
    const auto [rest, error] = std::from_chars(text.data() + at + kLabel.size(), text.data() + text.size(), major);
    if (error == std::errc()) return std::string_view(rest).starts_with(".0.0git") ? major - 1 : major;
  }
  return std::nullopt;
}

Json check_against_triton(int llvm, const fs::path& library_folder) {
  if (llvm <= kLlvmOfOldestTriton) return nullptr;
  const std::optional<std::string> triton = find_triton(library_folder);
  const std::optional<int> readable = triton ? newest_llvm_readable_by(*triton) : std::nullopt;
  if (readable && llvm <= *readable) return nullptr;
  return fmt::format(
      "it is from LLVM {}, but {} reads only that of LLVM {} and earlier. Use a newer Triton, or build anyccl again "
      "with an older clang: install clang-19 or set LLVM_ROOT",
      llvm, readable ? *triton : "Triton 3.6", readable.value_or(kLlvmOfOldestTriton));
}

}  // namespace

Json bitcode_report() {
  const fs::path library_folder = fs::path(base::path_of_code(anyccl_version())).parent_path().lexically_normal();
  const fs::path folder = base::environment("ANYCCL_BITCODE_DIR").value_or(library_folder / "anyccl");
  Json report = {{"folder", folder.string()}, {"llvm", nullptr}, {"targets", Json::array()}, {"error", nullptr}};
  const std::optional<std::string> text = base::read_file(folder / "bitcode.json");
  if (!text) {
    report["error"] = fmt::format(
        "none in {}. Building it takes clang 14 or later: install clang-19 or set LLVM_ROOT, and then build or "
        "install anyccl again",
        folder.string());
    return report;
  }
  try {
    const Json manifest = Json::parse(*text);
    if (manifest.at("version") != kManifestVersion) throw std::runtime_error("its manifest is of another version");
    report["llvm"] = manifest.at("llvm").get<int>();
    for (const auto& [target, file] : manifest.at("files").items()) {
      const fs::path path = folder / file.at("name").get<std::string>();
      if (!fs::exists(path)) throw std::runtime_error(path.filename().string() + " is missing");
      report["targets"].push_back(target);
    }
    report["error"] = check_against_triton(report["llvm"], library_folder);
  } catch (const std::exception& error) {
    report["error"] = fmt::format("cannot use {}: {}; install anyccl again", folder.string(), error.what());
  }
  return report;
}

}  // namespace anyccl::cli

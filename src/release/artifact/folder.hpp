// An artifact as a folder: a manifest that lists prefixes, and the files below those.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace anyccl::release::artifact {

inline constexpr const char* kManifest = "artifact_manifest.txt";

// In their order, each once. Refuses one that leads out of the folder.
std::vector<std::string> read_manifest(const std::filesystem::path& folder);
void write_manifest(const std::filesystem::path& folder, const std::vector<std::string>& prefixes);

// All that is below a prefix, sorted and relative to it, but for what belongs to another of `prefixes` within it. Links
// are not followed, and one with a prefix behind it is refused. An absent prefix is empty.
std::vector<std::string> list_prefix(const std::filesystem::path& folder, const std::string& prefix,
                                     const std::vector<std::string>& prefixes);

}  // namespace anyccl::release::artifact

// An artifact as a folder: a manifest that lists prefixes, and the files below those.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace anyccl::release::artifact {

inline constexpr const char* kManifest = "artifact_manifest.txt";

// In their order, each once. Refuses one that leads out of the folder.
std::vector<std::string> read_manifest(const std::filesystem::path& folder);
std::vector<std::string> parse_manifest(const std::string& text, const std::string& origin);
std::string manifest_text(const std::vector<std::string>& prefixes);
void write_manifest(const std::filesystem::path& folder, const std::vector<std::string>& prefixes);

// Refuses a place that holds anything but an artifact.
void expect_replaceable(const std::filesystem::path& place);
// `made` lies in a scratch folder, which also gets the artifact that was there before.
void move_into_place(const std::filesystem::path& made, const std::filesystem::path& place);

// All that is below a prefix, sorted and relative to it, but for what belongs to another of `prefixes` within it. Links
// are not followed, and one with a prefix behind it is refused. An absent prefix is empty.
std::vector<std::string> list_prefix(const std::filesystem::path& folder, const std::string& prefix,
                                     const std::vector<std::string>& prefixes);

}  // namespace anyccl::release::artifact

// An artifact in the form of a folder has a manifest that lists prefixes, and the files below those prefixes.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace anyccl::release::artifact {

inline constexpr const char* kManifest = "artifact_manifest.txt";

// Returns the prefixes in their order, without repeats. Throws if one leads out of the folder.
std::vector<std::string> read_manifest(const std::filesystem::path& folder);
std::vector<std::string> parse_manifest(const std::string& text, const std::string& origin);
std::string manifest_text(const std::vector<std::string>& prefixes);
void write_manifest(const std::filesystem::path& folder, const std::vector<std::string>& prefixes);

// Throws if `place` exists and is neither an empty folder nor an artifact.
void expect_replaceable(const std::filesystem::path& place);
// Renames the folder `made` to `place`. A folder that was there ends up in the parent of `made`, which should therefore
// be a scratch folder.
void replace_folder(const std::filesystem::path& made, const std::filesystem::path& place);
// Does the same, but replaces only an artifact.
void move_into_place(const std::filesystem::path& made, const std::filesystem::path& place);

// Lists everything below a prefix, sorted and relative to it, except what belongs to another of `prefixes`. Links are
// not followed, and it throws if a prefix lies behind one. A prefix that does not exist is empty.
std::vector<std::string> list_prefix(const std::filesystem::path& folder, const std::string& prefix,
                                     const std::vector<std::string>& prefixes);

}  // namespace anyccl::release::artifact

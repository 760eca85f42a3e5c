// Reads and rewrites Python's wheels, and the RECORD in which a wheel or an installed package lists its files.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "release/files/open_file.hpp"

namespace anyccl::release::fatbin {

inline bool is_wheel_name(std::string_view path) { return path.ends_with(".whl"); }
inline bool is_zip_name(std::string_view path) { return is_wheel_name(path) || path.ends_with(".zip"); }

// Passes each regular file of a zip or tar archive to `visit`. The files are written to `scratch`, one at a time.
using MemberVisitor = std::function<void(const std::string& member, const std::filesystem::path& file)>;
void for_each_member(const OpenFile& archive, const std::filesystem::path& scratch, const MemberVisitor& visit);

// Maps the paths of files that have changed to the files that hold their new content.
using Replacements = std::map<std::string, std::filesystem::path>;

bool is_record(const std::filesystem::path& path);
// Returns the text of the RECORD at `path` with the new hashes and sizes. That path and the keys of `replacements` must
// be relative to the same folder.
std::string updated_record(const std::filesystem::path& path, Bytes text, const Replacements& replacements);

// Writes a copy of a zip file with some members replaced, and with its RECORD updated if it has one.
void rewrite_wheel(const OpenFile& wheel, const Replacements& replacements, const Sink& sink);

}  // namespace anyccl::release::fatbin

#include "release/fatbin/survey.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "release/binary/archive.hpp"
#include "release/fatbin/wheel.hpp"
#include "release/files/folders.hpp"
#include "release/files/tree.hpp"

namespace anyccl::release::fatbin {
namespace {

namespace fs = std::filesystem;

void survey_file(const std::string& path, const MappedFile& file, const SurveyVisitor& visitor) {
  Inventory inventory;
  try {
    inventory = take_inventory(file.bytes(), &file);
  } catch (const ReleaseError& error) {
    return visitor.unreadable(path, error.what());
  }
  if (inventory.has_units() || inventory.is_split) visitor.found(path, file.bytes().size(), inventory);
}

bool is_archive_name(std::string_view path) {
  constexpr std::array kEndings = {".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".conda", ".deb"};
  return is_zip_name(path) || std::ranges::any_of(kEndings, [&](const char* ending) { return path.ends_with(ending); });
}

// Passes each member to `visit`, as a file in `scratch`. A Debian package has the format of a static archive.
void for_each_packaged_file(const std::string& name, const std::string& archive, const fs::path& scratch,
                            const MemberVisitor& visit) {
  if (!name.ends_with(".deb")) return for_each_member(OpenFile(archive), scratch, visit);
  const MappedFile package(archive);
  if (!is_archive(package.bytes())) throw_error("not a Debian package");
  for (const ArchiveMember& member : read_archive(package.bytes())) {
    base::replace_file(scratch / "member", member.content);
    visit(member.name, scratch / "member");
  }
}

// `name` is the path to report, and `archive` is where the bytes are. Only one level of inner archives is opened, since
// an archive can be made to contain itself.
void survey_archive(const std::string& name, const std::string& archive, bool has_archives,
                    const SurveyVisitor& visitor) {
  const ScratchFolder scratch;
  for_each_packaged_file(name, archive, scratch.path(), [&](const std::string& member, const fs::path& file) {
    const std::string path = base::concat(name, "/", member);
    if (!has_archives || !is_archive_name(member)) return survey_file(path, MappedFile(file), visitor);
    try {
      survey_archive(path, file, false, visitor);
    } catch (const ReleaseError& error) {
      visitor.unreadable(path, error.what());
    }
  });
}

}  // namespace

bool has_many_files(const std::string& path) {
  std::error_code absent;
  return fs::is_directory(path, absent) || is_archive_name(path);
}

void survey(const std::string& path, const SurveyVisitor& visitor) {
  if (std::error_code absent; !fs::is_directory(path, absent))
    return with_context(path, [&] { survey_archive(path, path, !is_wheel_name(path), visitor); });
  for (const TreeEntry& entry : list_tree(path)) {
    if (!S_ISREG(entry.mode)) continue;
    const std::string file = fs::path(path) / entry.path;
    try {
      is_wheel_name(file) ? survey_archive(file, file, false, visitor) : survey_file(file, MappedFile(file), visitor);
    } catch (const std::runtime_error& error) {
      visitor.unreadable(file, error.what());
    }
  }
}

}  // namespace anyccl::release::fatbin

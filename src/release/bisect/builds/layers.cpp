#include "release/bisect/builds/layers.hpp"

#include "base/files.hpp"
#include "release/artifact/checksum.hpp"
#include "release/artifact/folder.hpp"
#include "release/artifact/unpack.hpp"
#include "release/bisect/builds/location.hpp"
#include "release/bisect/builds/overlay.hpp"
#include "release/files/digest.hpp"
#include "release/files/folders.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;
using base::concat;

std::string start_of(const OpenFile& file) {
  std::string start(4, '\0');
  file.read_at(0, start.data(), start.size());
  return start;
}

// Makes programs executable again, because neither a web server nor a zip file of GitHub Actions keeps that bit.
void mark_programs(const fs::path& root) {
  for (const TreeEntry& entry : list_tree(root)) {
    if (!S_ISREG(entry.mode)) continue;
    const std::string start = start_of(OpenFile(root / entry.path));
    if (start == "\177ELF" || start.starts_with("#!") || entry.path.starts_with("bin/"))
      chmod((root / entry.path).c_str(), entry.mode | (entry.mode & 0444) >> 2);
  }
}

// Adds the installation that an unpacked folder holds. For an artifact that is its prefixes. Other archives often wrap
// the installation in a single folder, which is skipped.
void add_installation(Overlay& overlay, const fs::path& folder) {
  if (fs::exists(folder / artifact::kManifest)) {
    for (const std::string& prefix : artifact::read_manifest(folder)) {
      if (fs::is_directory(folder / prefix) && lies_within(folder / prefix, folder)) overlay.add(folder / prefix);
    }
    return;
  }
  fs::path inner = folder;
  while (!is_installation(inner)) {
    const Names inside = base::find_paths(inner, "*");
    if (inside.size() != 1 || !fs::is_directory(fs::symlink_status(inside[0])) ||
        has({"share", "include", "libexec"}, fs::path(inside[0]).filename().string()))
      return overlay.add(folder);
    inner = inside[0];
  }
  overlay.add(inner);
}

std::string describe_content(const BuildPart& part) {
  if (part.kind == BuildPart::Kind::folder) {
    std::string listing = part.file.name;
    for (const TreeEntry& entry : list_tree(part.file.name))
      listing += concat('\0', entry.path, '\0', entry.mode, " ", entry.size, " ", entry.modified);
    return listing;
  }
  store::StoredFile file = part.file;
  const bool is_archive = part.kind == BuildPart::Kind::archive;
  if (const auto sha256 = is_archive ? part.store->checksum(file.name) : std::nullopt) return *sha256;
  if (file.version.empty()) file = part.store->find(file.name).value_or(file);
  // Only an ETag that looks like a hash identifies the content. Other servers derive it from the time and size, which
  // two files may share.
  static const Regex from_content(R"(^"?[0-9a-f]{32,}(?:-\d+)?"?$)");
  const bool tells_content = from_content.is_found_in(file.version);
  return concat(tells_content ? "" : part.store->location(), tells_content && is_archive ? "" : file.name, '\0',
                file.size.value_or(0), '\0', file.version);
}

}  // namespace

std::string Layers::key_of(const BuildPart& part) {
  const std::string name = concat(part.store ? part.store->location() : "", '\0', part.file.name);
  std::unique_lock lock(mutex_);
  if (keys_.contains(name)) return keys_[name];
  lock.unlock();
  // Such an archive may hold artifacts, and the scope decides which of those are unpacked, so it is part of the key.
  const bool may_nest = part.kind == BuildPart::Kind::archive && !part.artifact;
  std::string key = sha256_of(describe_content(part) + (may_nest ? scope_.describe() : "")).substr(0, 32);
  lock.lock();
  return keys_[name] = std::move(key);
}

void Layers::unpack(const OpenFile& archive, const fs::path& root, bool may_nest) const {
  const std::optional<artifact::TarMember> first =
      with_context(archive.name(), [&] { return artifact::TarReader(archive).next(); });
  const bool is_zip = start_of(archive).starts_with("PK");
  if (first && first->path == artifact::kManifest && !is_zip)
    return artifact::Unpacker(root, artifact::UnpackMode::flatten).add(archive);

  const ScratchFolder scratch(root.parent_path());
  const fs::path plain = scratch.path() / "plain";
  artifact::Unpacker(plain, artifact::UnpackMode::merge).add(archive);
  // People put tar files inside the zip files of GitHub Actions to keep permissions and links, so those are unpacked
  // too.
  BuildParts inner;
  bool has_more = !may_nest;
  for (const std::string& path : base::find_paths(plain, "*")) {
    const std::string name = fs::path(path).filename();
    if (is_archive_name(name) && fs::is_regular_file(fs::symlink_status(path))) {
      inner.push_back(archive_part({name}, nullptr));
    } else if (!name.ends_with(artifact::kChecksumExtension)) {
      has_more = true;
    }
  }
  Overlay overlay;
  if (has_more) {
    add_installation(overlay, plain);
    overlay.write_to(root, Overlay::Method::link);
    if (is_zip) mark_programs(root);
    return;
  }
  for (const BuildPart& part : are_all_artifacts(inner) ? scope_.select(inner) : inner) {
    const fs::path place = scratch.path() / "inner" / part.file.name / "files";
    make_folder(place);
    unpack(artifact::open_archive(plain / part.file.name), place, false);
    overlay.add(place);
  }
  overlay.write_to(root, Overlay::Method::link);
}

CachedTree Layers::obtain(const BuildPart& part) {
  const std::string key = key_of(part);
  return trees_.obtain("layers/" + key, key, [&](const fs::path& root) {
    if (part.kind == BuildPart::Kind::archive) {
      unpack(part.store->open(part.file), root, true);
    } else if (part.kind == BuildPart::Kind::folder) {
      // The files are copied, because through hard links a test could change the user's own files.
      Overlay overlay;
      part.artifact ? add_installation(overlay, part.file.name) : overlay.add(part.file.name);
      overlay.write_to(root, Overlay::Method::copy);
    } else {
      const OpenFile file = part.store->open(part.file);
      artifact::OutputTree tree(root);
      artifact::OutputTree::Writer(tree, file.name())
          .add({artifact::inner_path(part.file.name, "the file")}, [&](const Sink& sink) { file.read(sink); });
      mark_programs(root);
    }
    return true;
  });
}

}  // namespace anyccl::release::bisect

#include "release/artifact/pack.hpp"

#include <sys/stat.h>

#include <map>
#include <set>

#include "base/files.hpp"
#include "release/artifact/checksum.hpp"
#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
#include "release/files/digest.hpp"
#include "release/files/folders.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::artifact {
namespace {

namespace fs = std::filesystem;
using Kind = TarMember::Kind;

// Each thread takes about 12 MB.
constexpr unsigned kMostThreads = 6;

class Packer {
 public:
  Packer(Compression compression, Sink sink, unsigned threads) : writer_(compression, std::move(sink), threads) {}

  void pack(const Fileset& fileset) {
    const std::string manifest = manifest_text(fileset.prefixes);
    writer_.add({kManifest, Kind::file, manifest.size()});
    writer_.write(manifest);
    for (const std::string& path : fileset.paths) add(fileset.root / path, path);
    writer_.finish();
  }

 private:
  void add(const std::string& source, const std::string& path) {
    struct stat status = {};
    if (lstat(source.c_str(), &status) != 0) base::throw_errno("cannot read ", source);
    if (S_ISDIR(status.st_mode)) return writer_.add({path, Kind::folder});
    if (S_ISLNK(status.st_mode)) return writer_.add({path, Kind::symlink, 0, false, fs::read_symlink(source)});
    const OpenFile file(source);
    const bool is_executable = (status.st_mode & S_IXUSR) != 0;
    if (status.st_nlink > 1) {
      const auto [first, is_new] = paths_by_inode_.try_emplace({status.st_dev, status.st_ino}, path);
      if (!is_new) return writer_.add({path, Kind::hard_link, 0, is_executable, first->second});
    }
    const auto size = static_cast<uint64_t>(status.st_size);
    writer_.add({path, Kind::file, size, is_executable});
    if (file.read([&](Bytes piece) { writer_.write(piece); }, 0, size) != size || file.size() != size)
      throw_error(source, " changed while it was being packed");
  }

  TarWriter writer_;
  std::map<std::pair<dev_t, ino_t>, std::string> paths_by_inode_;
};

Packed pack_archive(const Fileset& fileset, const fs::path& output, Compression compression, unsigned threads) {
  const std::string path = output / (fileset.name + (compression == Compression::zstd ? kZstdExtension : kXzExtension));
  base::NewFile archive(path);
  Digest digest;
  const auto sink = [&](Bytes piece) {
    archive.append(piece);
    digest.add(piece);
  };
  Packer(compression, sink, threads).pack(fileset);
  Packed packed{path, archive.size(), digest.hex()};
  commit_with_checksum(archive, path, packed.sha256);
  return packed;
}

void expect_outside(const Fileset& fileset, const std::string& output) {
  for (const std::string& prefix : fileset.prefixes) {
    if (lies_within(output, fileset.root / prefix))
      throw_error(output, " lies among the files of ", fileset.name, "; name another output folder");
  }
}

// Throws if the folder holds anything outside its prefixes, which would be left out of the archive silently.
void expect_only_prefixes(const fs::path& folder, const std::string& below, const Names& prefixes) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / below)) {
    const std::string path = below + entry.path().filename().string();
    if (path == kManifest || has(prefixes, path)) continue;
    if (!entry.is_directory() || entry.is_symlink())
      throw_error(entry.path().string(), " lies outside the prefixes of ", kManifest);
    expect_only_prefixes(folder, path + "/", prefixes);
  }
}

}  // namespace

Fileset Fileset::of_folder(const std::string& folder) {
  Fileset fileset{"", folder, read_manifest(folder), {}};
  fileset.name = ArtifactName::of_path(folder).stem();
  if (!has(fileset.prefixes, ".")) expect_only_prefixes(folder, "", fileset.prefixes);
  for (const std::string& prefix : fileset.prefixes) {
    for (const std::string& path : list_prefix(folder, prefix, fileset.prefixes))
      fileset.paths.push_back(prefix == "." ? path : base::concat(prefix, "/", path));
  }
  std::erase(fileset.paths, kManifest);
  return fileset;
}

std::vector<Packed> pack_archives(const std::vector<Fileset>& filesets, const std::string& output,
                                  Compression compression) {
  std::set<std::string> names;
  for (const Fileset& fileset : filesets) {
    expect_outside(fileset, output);
    if (!names.insert(fileset.name).second) throw_error("two of the inputs are named ", fileset.name);
  }
  make_folder(output);
  // zstd spreads one archive over the threads. xz uses one thread for each archive, because more would change its
  // output.
  const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
  std::vector<Packed> packed(filesets.size());
  for_each_in_parallel(
      filesets.size(), [&](size_t i) { packed[i] = pack_archive(filesets[i], output, compression, threads); },
      compression == Compression::zstd ? 1 : threads);
  return packed;
}

std::string collect_folder(const Fileset& fileset, const std::string& output) {
  expect_outside(fileset, output);
  const ScratchFolder scratch(output);
  const fs::path folder = scratch.path() / fileset.name;
  make_folder(folder);
  write_manifest(folder, fileset.prefixes);
  for (const std::string& path : fileset.paths) {
    const fs::path source = fileset.root / path;
    const fs::file_status status = fs::symlink_status(source);
    make_folder(fs::is_directory(status) ? folder / path : (folder / path).parent_path());
    if (fs::is_symlink(status)) fs::copy_symlink(source, folder / path);
    if (fs::is_other(status)) throw_error(source.string(), " is a special file, such as a device or a pipe");
    if (fs::is_regular_file(status) && link(source.c_str(), (folder / path).c_str()) != 0)
      fs::copy_file(source, folder / path);
  }
  const fs::path place = fs::path(output) / fileset.name;
  move_into_place(folder, place);
  return place;
}

}  // namespace anyccl::release::artifact

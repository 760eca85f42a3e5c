#include "release/artifact/pack.hpp"

#include <sys/stat.h>

#include <map>
#include <set>

#include "release/artifact/checksum.hpp"
#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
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

unsigned packing_threads() { return std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads); }

void expect_inputs_spared(const Fileset& fileset, const ArchiveRequest& request, const Inputs& inputs) {
  for (const std::string& path : {request.path, request.checksum_path}) {
    if (path.empty()) continue;
    fileset.expect_outside(path);
    inputs.expect_none_in(path);
  }
}

Packed write_archive(const Fileset& fileset, const ArchiveRequest& request) {
  StagedFile archive(request.path);
  Digest digest(request.digest);
  const auto sink = [&](Bytes piece) {
    archive.append(piece);
    digest.add(piece);
  };
  Packer(request.compression, sink, packing_threads()).pack(fileset);
  Packed packed{request.path, archive.size(), digest.hex()};
  request.checksum_path.empty() ? archive.commit()
                                : commit_with_checksum(archive, request.checksum_path, packed.digest);
  return packed;
}

}  // namespace

Packed pack_archive(const Fileset& fileset, const ArchiveRequest& request) {
  expect_inputs_spared(fileset, request, inputs_of({fileset}));
  if (!request.checksum_path.empty() && lies_within(request.checksum_path, request.path))
    throw_error("the archive and its checksum cannot both be ", request.path);
  return write_archive(fileset, request);
}

std::vector<Packed> pack_archives(const std::vector<Fileset>& filesets, const std::string& output,
                                  Compression compression) {
  const bool is_zstd = compression.format == Compression::Format::zstd;
  const Inputs inputs = inputs_of(filesets);
  std::set<std::string> names;
  std::vector<ArchiveRequest> requests;
  for (const Fileset& fileset : filesets) {
    if (!names.insert(fileset.name).second) throw_error("two of the inputs are named ", fileset.name);
    const std::string path = fs::path(output) / (fileset.name + (is_zstd ? kZstdExtension : kXzExtension));
    requests.push_back({path, path + kChecksumExtension, compression});
    expect_inputs_spared(fileset, requests.back(), inputs);
  }
  make_folder(output);
  // zstd spreads one archive over the threads. xz uses one thread for each archive, because more would change its
  // output.
  std::vector<Packed> packed(filesets.size());
  for_each_in_parallel(
      filesets.size(), [&](size_t i) { packed[i] = write_archive(filesets[i], requests[i]); },
      is_zstd ? 1 : packing_threads());
  return packed;
}

}  // namespace anyccl::release::artifact

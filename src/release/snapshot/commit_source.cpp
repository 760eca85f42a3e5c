#include "release/files/folders.hpp"
#include "release/git/blobs.hpp"
#include "release/git/lfs.hpp"
#include "release/snapshot/sources.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::snapshot {
namespace {

struct WantedBlob {
  std::string name;  // Its path in the commit.
  std::string path;  // Its path in the snapshot.
  FileVersion version;
  std::optional<git::LfsPointer> pointer = {};
};

class CommitCopier {
 public:
  CommitCopier(const FileSelection& selection, fs::path to, const Names* only)
      : selection_(selection), to_(std::move(to)), only_(only) {}

  // Copies `folder` of the commit to `prefix` in the snapshot, and recurses into submodules.
  void copy(const git::Repository& repository, const std::string& commit, const std::string& folder,
            const std::string& prefix) {
    const std::vector<git::TreeItem> items = git::list_files(repository, commit, folder);
    if (prefix.empty() && (items.empty() || (items[0].path == folder && !items[0].is_submodule())))
      throw_error("the commit ", git::short_id(commit), " has no folder ", folder);
    std::vector<WantedBlob> blobs;
    for (const git::TreeItem& item : items) {
      const std::string path = joined(prefix, below(folder, item.path).value_or(""));
      if (item.is_submodule() ? !wants_folder(path) : !wants_file(path)) continue;
      if (!is_plain_path(item.path)) throw_error("the commit has a file that git would not check out: ", item.path);
      if (item.is_submodule()) {
        copy(clone_of(repository, commit, item), item.id, below(item.path, folder).value_or(""), path);
      } else {
        const FileMode mode = item.mode == "120000"   ? FileMode::link
                              : item.mode == "100755" ? FileMode::program
                                                      : FileMode::file;
        blobs.push_back({item.path, path, {mode, item.id}});
      }
    }
    if (!blobs.empty()) write_blobs(repository, commit, folder, blobs);
  }

  FileListing files;

 private:
  bool wants_file(const std::string& path) const {
    return (only_ == nullptr || has(*only_, path)) && selection_.takes(path);
  }

  bool wants_folder(const std::string& folder) const {
    const auto lies_there = [&](const std::string& path) { return below(folder, path).has_value(); };
    return folder.empty() ||
           ((only_ == nullptr || std::ranges::any_of(*only_, lies_there)) && selection_.may_take_below(folder));
  }

  static git::Repository clone_of(const git::Repository& repository, const std::string& commit,
                                  const git::TreeItem& item) {
    std::optional<git::Repository> clone = repository.submodule_clone(commit, item.path, {item.id});
    if (!clone) {
      throw_error("the submodule ", item.path, " is not here at its commit ", git::short_id(item.id),
                  "; run `git submodule update --init --recursive` and fetch that, or exclude it");
    }
    return *std::move(clone);
  }

  void write_blobs(const git::Repository& repository, const std::string& commit, const std::string& folder,
                   std::vector<WantedBlob>& blobs) {
    constexpr size_t kBlobsWorthAProcess = 100;
    Names ids;
    Names paths;
    for (const WantedBlob& blob : blobs) {
      ids.push_back(blob.version.id);
      paths.push_back(blob.path);
    }
    git::prefetch_blobs(repository, commit, folder, ids);
    make_folders(to_, paths);
    // Most of the time is spent in git's decompression, so a large copy uses two git processes.
    const size_t shares = blobs.size() > kBlobsWorthAProcess ? 2 : 1;
    for_each_on_threads(shares, shares, [&](size_t share) {
      const size_t first = blobs.size() * share / shares;
      const size_t count = blobs.size() * (share + 1) / shares - first;
      git::BlobReader reader(repository, std::span(ids).subspan(first, count));
      for (WantedBlob& blob : std::span(blobs).subspan(first, count))
        with_context(blob.name, [&] { write_next(reader, blob); });
    });
    for (WantedBlob& blob : blobs) {
      if (blob.pointer) {
        const ScratchFolder spare(to_);
        const std::string content = with_context(blob.name, [&] {
          return git::find_lfs_content(repository, *blob.pointer, blob.name, spare.path() / "content");
        });
        blob.version = copy_content(content, to_ / blob.path, blob.version.mode);
      }
      files.emplace_hint(files.end(), std::move(blob.path), std::move(blob.version));
    }
  }

  void write_next(git::BlobReader& reader, WantedBlob& blob) const {
    const uint64_t size = reader.next();
    Bytes piece = reader.piece();
    if (blob.version.mode != FileMode::link) blob.pointer = git::LfsPointer::parse(piece);
    if (blob.pointer) return;
    // The ids in a record are SHA-1, so they must be computed if the repository uses SHA-256.
    std::optional<Digest> digest = blob.version.id.size() == 40 ? std::nullopt : std::optional(begin_id(size));
    OutputFile file(to_ / blob.path, blob.version.mode);
    for (; !piece.empty(); piece = reader.piece()) {
      file.append(piece);
      if (digest) digest->add(piece);
    }
    file.close();
    if (digest) blob.version.id = digest->hex();
  }

  const FileSelection& selection_;
  fs::path to_;
  const Names* only_;
};

}  // namespace

FileListing copy_from_commit(const git::Repository& repository, const std::string& commit, const std::string& source,
                             const FileSelection& selection, const fs::path& to, const Names* only) {
  CommitCopier copier(selection, to, only);
  copier.copy(repository, commit, source, "");
  return std::move(copier.files);
}

}  // namespace anyccl::release::snapshot

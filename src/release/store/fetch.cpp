#include "release/store/fetch.hpp"

#include <numeric>

#include "base/files.hpp"
#include "release/artifact/checksum.hpp"
#include "release/files/digest.hpp"
#include "release/files/folders.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::store {
namespace {

void save(const OpenFile& archive, const std::string& path) {
  StagedFile copy(path);
  Digest digest;
  archive.read([&](Bytes piece) {
    copy.append(piece);
    digest.add(piece);
  });
  artifact::commit_with_checksum(copy, path + artifact::kChecksumExtension, digest.hex());
}

// Saves the archive at `path`, unless it is there already, and returns it.
OpenFile obtain_saved(Store& store, const StoredFile& file, const std::string& path) {
  if (std::filesystem::is_regular_file(path) && std::filesystem::exists(path + artifact::kChecksumExtension)) {
    OpenFile saved(path);
    const std::optional<std::string> sha256 = store.checksum(file.name);
    if (sha256 && base::read_file(path + artifact::kChecksumExtension) == *sha256 + "\n" && sha256_of(saved) == *sha256)
      return saved;
  }
  OpenFile archive = store.open(file);
  save(archive, path);
  return archive;
}

}  // namespace

std::vector<uint64_t> fetch_archives(Store& store, const std::vector<StoredFile>& archives, const FetchRequest& request,
                                     Reporter& reporter) {
  Names inputs = store.local_paths(archives);
  add_new(inputs, request.other_inputs);
  artifact::OutputTree::Options options{Inputs(inputs)};
  if (request.as_therock) options.on_conflict = [&](const std::string& conflict) { reporter.warn(conflict); };
  const std::filesystem::path saved = request.mode ? request.archive_folder : request.output;
  if (!saved.empty()) {
    for (const StoredFile& file : archives) options.inputs.expect_none_in(saved / file.name);
    make_folder(saved);
    remove_abandoned_files(saved);
  }
  std::optional<artifact::Unpacker> unpacker;
  if (request.mode) unpacker.emplace(request.output, *request.mode, request.limits, std::move(options));
  // Start with the largest, so that the connections finish at about the same time.
  std::vector<size_t> order(archives.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return archives[i].size; });
  std::vector<uint64_t> sizes(archives.size());
  std::atomic<size_t> done = 0;
  for_each_on_threads(order.size(), request.connections, [&](size_t position) {
    const StoredFile& file = archives[order[position]];
    const OpenFile archive = saved.empty() ? store.open(file) : obtain_saved(store, file, saved / file.name);
    sizes[order[position]] = archive.size();
    if (unpacker) unpacker->add(archive);
    reporter.note(base::concat("[", ++done, "/", archives.size(), "] ", file.name));
  });
  if (unpacker) unpacker->finish();
  if (unpacker && request.as_therock) unpacker->remove_empty_prefixes();
  return sizes;
}

}  // namespace anyccl::release::store

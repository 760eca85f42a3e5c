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
  base::NewFile copy(path);
  Digest digest;
  archive.read([&](Bytes piece) {
    copy.append(piece);
    digest.add(piece);
  });
  artifact::commit_with_checksum(copy, path, digest.hex());
}

}  // namespace

std::vector<uint64_t> fetch_archives(Store& store, const std::vector<StoredFile>& archives, const FetchRequest& request,
                                     Reporter& reporter) {
  make_folder(request.output);
  std::optional<artifact::Unpacker> unpacker;
  if (request.mode) unpacker.emplace(request.output, *request.mode, request.limits);
  // Start with the largest, so that the connections finish at about the same time.
  std::vector<size_t> order(archives.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return archives[i].size; });
  std::vector<uint64_t> sizes(archives.size());
  std::atomic<size_t> done = 0;
  for_each_on_threads(order.size(), request.connections, [&](size_t position) {
    const StoredFile& file = archives[order[position]];
    const OpenFile archive = store.open(file);
    sizes[order[position]] = archive.size();
    unpacker ? unpacker->add(archive) : save(archive, std::filesystem::path(request.output) / file.name);
    reporter.note(base::concat("[", ++done, "/", archives.size(), "] ", file.name));
  });
  if (unpacker) unpacker->finish();
  return sizes;
}

}  // namespace anyccl::release::store

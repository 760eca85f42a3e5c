#include "release/store/store.hpp"

#include "release/store/folder_store.hpp"
#include "release/store/s3_store.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::store {

namespace {

struct ParsedLocation {
  explicit ParsedLocation(const std::string& location) : rest(location) {
    const size_t mark = location.find("://");
    if (mark == std::string::npos) return;
    scheme = base::lower_case(location.substr(0, mark));
    rest = location.substr(mark + 3);
    if (scheme == "file") rest = percent_decode(rest);
    if (!has({"file", "s3", "http", "https"}, scheme))
      throw_error(public_url(location),
                  " is no store; give a folder, or a location that begins with s3://, http:// or https://");
  }

  bool is_web() const { return scheme.starts_with("http"); }

  std::string scheme = "file";
  std::string rest;
};

}  // namespace

Names Store::pending_checksums(const std::string& archive) {
  Names digests = base::split(read(archive + kPendingExtension).value_or(""), '\n');
  std::erase(digests, "");
  return digests;
}

std::unique_ptr<Store> open_store(const std::string& location, DownloadCache& cache, Reporter& reporter) {
  const ParsedLocation parsed(location);
  if (parsed.is_web()) return std::make_unique<WebStore>(parsed.scheme + "://" + parsed.rest, cache, reporter);
  return open_writable_store(location, cache, reporter);
}

std::unique_ptr<WritableStore> open_writable_store(const std::string& location, DownloadCache& cache,
                                                   Reporter& reporter) {
  const ParsedLocation parsed(location);
  if (parsed.is_web())
    throw_error(public_url(location), " can only be read; push to a folder, or to s3://BUCKET/PREFIX");
  if (parsed.scheme == "s3") return std::make_unique<S3Store>(parsed.rest, cache, reporter);
  return std::make_unique<FolderStore>(parsed.rest, reporter);
}

}  // namespace anyccl::release::store

#include "release/store/store.hpp"

#include "release/store/folder_store.hpp"
#include "release/store/s3_store.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::store {

std::unique_ptr<Store> open_store(const std::string& location, DownloadCache& cache, Reporter& reporter) {
  const size_t mark = location.find("://");
  if (mark == std::string::npos) return std::make_unique<FolderStore>(location, reporter);
  const std::string scheme = base::lower_case(location.substr(0, mark));
  const std::string rest = location.substr(mark + 3);
  if (scheme == "file") return std::make_unique<FolderStore>(percent_decode(rest), reporter);
  if (scheme == "s3") return std::make_unique<S3Store>(rest, cache, reporter);
  if (scheme != "http" && scheme != "https")
    throw_error(public_url(location),
                " is no store; give a folder, or a location that begins with s3://, http:// or https://");
  return std::make_unique<WebStore>(scheme + "://" + rest, cache, reporter);
}

}  // namespace anyccl::release::store

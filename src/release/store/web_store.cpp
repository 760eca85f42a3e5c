#include "release/store/web_store.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "release/artifact/checksum.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;

// Without the right to list, S3 does not tell a missing file from a forbidden one.
bool is_absent(const Response& response) { return response.status == 404 || response.status == 403; }

bool is_page(const Response& response) {
  return response.is_success() && response.body.find("<ListBucketResult") == std::string::npos;
}

// Where the body of a success begins. Some servers send a part with the status 200.
uint64_t start_of(const Response& response) {
  const std::string range = response.header("content-range");
  if (!range.starts_with("bytes ")) return 0;
  return base::parse_number<uint64_t>(range.substr(6, range.find('-') - 6)).value_or(0);
}

}  // namespace

WebStore::WebStore(std::string url, Cache& cache, Reporter& reporter)
    : url_(std::move(url)), cache_(cache), reporter_(reporter) {
  if (url_.starts_with("http") && url_.find_first_of("?#") != std::string::npos)
    refuse(location(), ": a store's URL names a folder, and has no ? or #");
  if (url_.ends_with(".html")) {
    named_page_ = percent_decode(url_.substr(url_.rfind('/') + 1));
    url_.resize(url_.rfind('/'));
  }
  if (!url_.ends_with('/')) url_ += '/';
}

Response WebStore::ask(const std::string& name, Request request) {
  request.url = url_ + percent_encode(name, "/");
  return send(request);
}

Response WebStore::ask_patiently(const std::string& name, const Request& request) {
  Response response;
  retry(reporter_, [&] { response = ask(name, request); });
  return response;
}

void WebStore::fail(const std::string& name, const Response& response, std::string_view remark) const {
  const S3Error error = parse_s3_error(response.body);
  throw Unreachable(concat(location(), name, " answered ", response.status,
                           error.code.empty() ? "" : concat(" ", error.code, ": ", error.message), remark),
                    response.status);
}

std::optional<std::vector<StoredFile>> WebStore::list_from_pages(const Names& groups) {
  std::optional<std::vector<StoredFile>> files;
  const auto read_page = [&](const std::string& page) {
    const Response response = ask_patiently(page, {});
    if (!response.is_success() && !is_absent(response)) fail(page, response);
    if (!response.is_success()) return false;
    if (!files) files.emplace();
    for (std::string& name : linked_files(response.body)) files->push_back({std::move(name)});
    return true;
  };
  if (!named_page_.empty() && read_page(named_page_)) return files;
  const auto found =
      std::ranges::count_if(groups, [&](const std::string& group) { return read_page("index-" + group + ".html"); });
  if (found == 0 || found != std::ssize(groups)) read_page("index.html");
  return files;
}

void WebStore::fail_to_list(const Response& response) const {
  fail("", response,
       response.status == 403 ? "; there is no index.html there either, or index-FAMILY.html for the families asked for"
                              : "");
}

std::vector<StoredFile> WebStore::list(const Names& groups) {
  if (std::optional<std::vector<StoredFile>> files = list_from_pages(groups)) return std::move(*files);
  const Response page = ask_patiently("", {});
  // This server does tell what is missing, so a 403 for an index page meant that it is forbidden.
  if (page.status == 404 && page.header("x-amz-request-id").empty()) {
    const std::string index = named_page_.empty() ? "index.html" : named_page_;
    if (const Response response = ask_patiently(index, {}); response.status == 403) fail(index, response);
  }
  if (!is_page(page)) return list_as_bucket(page, Depth::top);
  std::vector<StoredFile> files;
  for (std::string& name : linked_files(page.body)) files.push_back({std::move(name)});
  return files;
}

std::vector<StoredFile> WebStore::list_as_bucket(const Response& page, Depth depth) {
  if (page.header("x-amz-request-id").empty()) {
    if (page.status != 404) fail_to_list(page);
    return {};
  }
  // Either the host or the first folder names it.
  const std::string origin = origin_of(url_);
  const std::string path = url_.substr(origin.size() + 1);
  const bool host_names_bucket = origin.ends_with(".amazonaws.com") && origin.find(".s3") != std::string::npos;
  const size_t prefix = host_names_bucket ? 0 : path.find('/') + 1;
  const auto ask_bucket = [&](const std::string& query) {
    return send({origin + "/" + path.substr(0, prefix) + "?" + query});
  };
  Response refusal;
  auto files = list_bucket(ask_bucket, percent_decode(path.substr(prefix)), depth, reporter_, refusal);
  if (!files) fail_to_list(refusal);
  return std::move(*files);
}

std::vector<StoredFile> WebStore::list_tree() {
  // A link on the server can lead in a circle.
  constexpr long kMostDepth = 30;
  std::vector<StoredFile> files;
  for (Names folders = {""}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    if (std::ranges::count(folder, '/') > kMostDepth)
      refuse(location(), folder, " is over ", kMostDepth, " folders deep");
    const Response page = ask_patiently(folder, {});
    if (!is_page(page) && folder.empty()) return list_as_bucket(page, Depth::all);
    if (!is_page(page)) fail(folder, page);
    for (const std::string& name : linked_entries(page.body))
      name.ends_with('/') ? folders.push_back(folder + name) : files.push_back({folder + name});
  }
  return files;
}

std::optional<StoredFile> WebStore::find(const std::string& name) {
  const Response response = ask_patiently(name, {.method = "HEAD"});
  if (response.status == 404) return std::nullopt;
  if (response.status == 405 || response.status == 501) return StoredFile{name};
  if (!response.is_success()) fail(name, response);
  const std::string tag = response.header("etag");
  return StoredFile{name, base::parse_number<uint64_t>(response.header("content-length")),
                    tag.empty() ? response.header("last-modified") : tag};
}

std::optional<std::string> WebStore::checksum(const std::string& archive) {
  const std::string name = archive + artifact::kChecksumExtension;
  const Response response = ask_patiently(name, {});
  if (is_absent(response)) return std::nullopt;
  if (!response.is_success()) fail(name, response);
  return artifact::parse_checksum(response.body, location() + name);
}

void WebStore::download(const StoredFile& file, const OpenFile& part, bool is_checked) {
  std::string version;
  uint64_t furthest = part.size();
  auto expected = static_cast<int64_t>(file.size.value_or(0));
  reporter_.advance(0, static_cast<int64_t>(furthest));
  const auto start_over = [&] {
    reporter_.advance(0, -static_cast<int64_t>(part.size()));
    if (ftruncate(part.descriptor(), 0) != 0) base::throw_errno("cannot write to the cache");
  };
  const auto append = [&](Bytes piece) {
    if (!base::write_all(part.descriptor(), piece)) base::throw_errno("cannot write ", file.name, " to the cache");
    reporter_.advance(0, std::ssize(piece));
  };
  const auto receive = [&](const Response& response) -> Sink {
    const std::string before = std::exchange(version, response.header("etag") + response.header("last-modified"));
    const uint64_t start = start_of(response);
    // With a checksum to come, a part that an earlier process left can be trusted.
    const bool follows_on = start == part.size() && (before.empty() ? is_checked : before == version);
    if (start == 0 || !follows_on) start_over();
    if (start != 0 && !follows_on) throw Transient(part.name() + " cannot be resumed");
    if (const auto rest = base::parse_number<uint64_t>(response.header("content-length"))) {
      const auto total = static_cast<int64_t>(start + *rest);
      reporter_.advance(total - std::exchange(expected, total), 0);
    }
    return append;
  };
  const auto attempt = [&] {
    Request request{.receive = receive};
    if (part.size() != 0) request.headers = {concat("Range: bytes=", part.size(), "-")};
    const Response response = ask(file.name, request);
    if (response.status == 416) {
      if (is_checked) return;  // It may be whole, which the checksum will tell.
      start_over();
      throw Transient(part.name() + " cannot be resumed");
    }
    if (!response.is_success()) fail(file.name, response);
    if (part.size() < static_cast<uint64_t>(expected)) throw Transient(part.name() + " came only in part");
  };
  retry(reporter_, attempt, [&] { return part.size() > std::exchange(furthest, std::max(furthest, part.size())); });
}

OpenFile WebStore::open(const StoredFile& archive) {
  const std::string name = location() + archive.name;
  std::optional<OpenFile> file;
  // A second run of a CI job may be replacing both files just now.
  for (int tries = 0; tries < 3 && !file; ++tries) {
    if (tries != 0) reporter_.note(name + " does not match its checksum; fetching it again");
    const std::optional<std::string> sha256 =
        archive.checksum == StoredFile::Checksum::none ? std::nullopt : checksum(archive.name);
    if (!sha256 && archive.checksum == StoredFile::Checksum::expected)
      reporter_.warn(name + " has no checksum file, and is neither verified nor cached");
    file = cache_.obtain(name, sha256, [&](const OpenFile& part) {
      reporter_.advance(static_cast<int64_t>(archive.size.value_or(0)), 0);
      download(archive, part, sha256.has_value());
    });
  }
  if (!file) throw Unreachable(name + " does not match its checksum, in three downloads");
  return std::move(*file);
}

bool WebStore::put(const std::string& /*name*/, const OpenFile& /*content*/, const std::string& /*sha256*/,
                   bool /*overwrite*/) {
  refuse(location(), " can only be read; push to a folder, or to s3://BUCKET/PREFIX");
}

void WebStore::remove(const std::string& /*name*/) {
  refuse(location(), " can only be read; push to a folder, or to s3://BUCKET/PREFIX");
}

}  // namespace anyccl::release::store

#include "release/store/web_store.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "release/artifact/checksum.hpp"
#include "release/files/digest.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;

// S3 answers 403 for a missing file too, unless the client may list the bucket.
bool is_absent(const HttpResponse& response) { return response.status == 404 || response.status == 403; }

bool is_page(const HttpResponse& response) {
  return response.is_success() && response.body.find("<ListBucketResult") == std::string::npos;
}

// Returns the offset in the file at which a response's body begins. Some servers send a range with the status 200.
uint64_t start_of(const HttpResponse& response) {
  const std::string range = response.header("content-range");
  if (!range.starts_with("bytes ")) return 0;
  return base::parse_number<uint64_t>(range.substr(6, range.find('-') - 6)).value_or(0);
}

}  // namespace

WebStore::WebStore(std::string url, DownloadCache& cache, Reporter& reporter)
    : url_(std::move(url)), cache_(cache), reporter_(reporter) {
  if (url_.starts_with("http") && url_.find_first_of("?#") != std::string::npos)
    throw_error(location(), ": a store's URL names a folder, and has no ? or #");
  if (url_.ends_with(".html")) {
    named_page_ = percent_decode(url_.substr(url_.rfind('/') + 1));
    url_.resize(url_.rfind('/'));
  }
  if (!url_.ends_with('/')) url_ += '/';
}

HttpResponse WebStore::ask(const std::string& name, HttpRequest request) {
  request.url = url_ + percent_encode(name, "/");
  return send(request);
}

HttpResponse WebStore::ask_with_retries(const std::string& name, const HttpRequest& request) {
  HttpResponse response;
  retry(reporter_, [&] { response = ask(name, request); });
  return response;
}

void WebStore::fail(const std::string& name, const HttpResponse& response, std::string_view remark) const {
  const S3Error error = parse_s3_error(response.body);
  throw UnreachableError(concat(location(), name, " answered ", response.status,
                                error.code.empty() ? "" : concat(" ", error.code, ": ", error.message), remark),
                         response.status);
}

std::optional<std::vector<StoredFile>> WebStore::list_from_pages(const Names& groups) {
  std::optional<std::vector<StoredFile>> files;
  const auto read_page = [&](const std::string& page) {
    const HttpResponse response = ask_with_retries(page, {});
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

void WebStore::fail_to_list(const HttpResponse& response) const {
  fail("", response,
       response.status == 403 ? "; there is no index.html there either, or index-FAMILY.html for the families asked for"
                              : "");
}

std::vector<StoredFile> WebStore::list(const Names& groups) {
  if (std::optional<std::vector<StoredFile>> files = list_from_pages(groups)) return std::move(*files);
  const HttpResponse page = ask_with_retries("", {});
  // This server answers 404 for what is missing, so a 403 for an index page really meant that it is forbidden.
  if (page.status == 404 && page.header("x-amz-request-id").empty()) {
    const std::string index = named_page_.empty() ? "index.html" : named_page_;
    if (const HttpResponse response = ask_with_retries(index, {}); response.status == 403) fail(index, response);
  }
  if (!is_page(page)) return list_as_bucket(page, Depth::top);
  std::vector<StoredFile> files;
  for (std::string& name : linked_files(page.body)) files.push_back({std::move(name)});
  return files;
}

std::vector<StoredFile> WebStore::list_as_bucket(const HttpResponse& page, Depth depth) {
  if (page.header("x-amz-request-id").empty()) {
    if (page.status != 404) fail_to_list(page);
    return {};
  }
  // The bucket's name is either in the host name or the first folder of the path.
  const std::string origin = origin_of(url_);
  const std::string path = url_.substr(origin.size() + 1);
  const bool host_names_bucket = origin.ends_with(".amazonaws.com") && origin.find(".s3") != std::string::npos;
  const size_t prefix = host_names_bucket ? 0 : path.find('/') + 1;
  const auto ask_bucket = [&](const std::string& query) {
    return send({origin + "/" + path.substr(0, prefix) + "?" + query});
  };
  HttpResponse denial;
  auto files = list_bucket(ask_bucket, percent_decode(path.substr(prefix)), depth, reporter_, denial);
  if (!files) fail_to_list(denial);
  return std::move(*files);
}

std::vector<StoredFile> WebStore::list_tree() {
  // The depth is limited because a symbolic link on the server can form a loop.
  constexpr long kMostDepth = 30;
  std::vector<StoredFile> files;
  for (Names folders = {""}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    if (std::ranges::count(folder, '/') > kMostDepth)
      throw_error(location(), folder, " is over ", kMostDepth, " folders deep");
    const HttpResponse page = ask_with_retries(folder, {});
    if (!is_page(page) && folder.empty()) return list_as_bucket(page, Depth::all);
    if (!is_page(page)) fail(folder, page);
    for (const std::string& name : linked_entries(page.body))
      name.ends_with('/') ? folders.push_back(folder + name) : files.push_back({folder + name});
  }
  return files;
}

std::optional<StoredFile> WebStore::find(const std::string& name) {
  const HttpResponse response = ask_with_retries(name, {.method = "HEAD"});
  if (response.status == 404) return std::nullopt;
  if (response.status == 405 || response.status == 501) return StoredFile{name};
  if (!response.is_success()) fail(name, response);
  const std::string tag = response.header("etag");
  return StoredFile{name, base::parse_number<uint64_t>(response.header("content-length")),
                    tag.empty() ? response.header("last-modified") : tag};
}

std::optional<std::string> WebStore::read(const std::string& name) {
  HttpResponse response = ask_with_retries(name, {});
  if (is_absent(response)) return std::nullopt;
  if (!response.is_success()) fail(name, response);
  return std::move(response.body);
}

std::optional<std::string> WebStore::checksum(const std::string& archive) {
  const std::string name = archive + artifact::kChecksumExtension;
  const std::optional<std::string> text = read(name);
  return text ? std::optional(artifact::parse_checksum(*text, location() + name)) : std::nullopt;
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
  const auto receive = [&](const HttpResponse& response) -> Sink {
    const std::string before = std::exchange(version, response.header("etag") + response.header("last-modified"));
    const uint64_t start = start_of(response);
    // A part that an earlier process has left can be resumed only if a checksum will verify the result.
    const bool follows_on = start == part.size() && (before.empty() ? is_checked : before == version);
    if (start == 0 || !follows_on) start_over();
    if (start != 0 && !follows_on) throw TransientError(part.name() + " cannot be resumed");
    if (const auto rest = base::parse_number<uint64_t>(response.header("content-length"))) {
      const auto total = static_cast<int64_t>(start + *rest);
      reporter_.advance(total - std::exchange(expected, total), 0);
    }
    return append;
  };
  const auto attempt = [&] {
    HttpRequest request{.receive = receive};
    if (part.size() != 0) request.headers = {concat("Range: bytes=", part.size(), "-")};
    const HttpResponse response = ask(file.name, request);
    if (response.status == 416) {
      if (is_checked) return;  // The part may already be complete, and the checksum will tell.
      start_over();
      throw TransientError(part.name() + " cannot be resumed");
    }
    if (!response.is_success()) fail(file.name, response);
    if (part.size() < static_cast<uint64_t>(expected)) throw TransientError(part.name() + " came only in part");
  };
  retry(reporter_, attempt, [&] { return part.size() > std::exchange(furthest, std::max(furthest, part.size())); });
}

std::optional<OpenFile> WebStore::download_matching(const StoredFile& archive,
                                                    const std::optional<std::string>& sha256) {
  return cache_.obtain(location() + archive.name, sha256, [&](const OpenFile& part) {
    reporter_.advance(static_cast<int64_t>(archive.size.value_or(0)), 0);
    download(archive, part, sha256.has_value());
  });
}

OpenFile WebStore::open(const StoredFile& archive) {
  const std::string name = location() + archive.name;
  if (archive.checksum == StoredFile::Checksum::none) return std::move(*download_matching(archive, std::nullopt));
  // A mismatch is retried, because a rerun of a CI job may be replacing the archive and its checksum right now.
  for (int tries = 0; tries < 3; ++tries) {
    if (tries != 0) reporter_.note(name + " does not match its checksum; fetching it again");
    const std::optional<std::string> sha256 = checksum(archive.name);
    const Names pending = !sha256 || tries != 0 ? pending_checksums(archive.name) : Names();
    if (!sha256 && pending.empty() && archive.checksum == StoredFile::Checksum::expected)
      reporter_.warn(name + " has no checksum file, and is neither verified nor cached");
    std::optional<OpenFile> file = download_matching(archive, pending.empty() ? sha256 : std::nullopt);
    if (!file) continue;
    if (pending.empty()) return std::move(*file);
    if (const std::string actual = sha256_of(*file); actual == sha256 || has(pending, actual)) return std::move(*file);
  }
  throw UnreachableError(name + " does not match its checksum, in three downloads");
}

}  // namespace anyccl::release::store

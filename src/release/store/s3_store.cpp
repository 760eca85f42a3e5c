#include "release/store/s3_store.hpp"

#include "base/environment.hpp"
#include "release/artifact/name.hpp"
#include "release/files/digest.hpp"
#include "release/input/size.hpp"
#include "release/store/s3_lock.hpp"
#include "release/store/s3_upload.hpp"
#include "release/support/percent.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;
using base::environment;

// The region becomes part of a host name, so it must be checked.
bool is_region(const std::string& name) { return Regex("^[a-z0-9-]+$").is_found_in(name); }

}  // namespace

S3Store::S3Store(const std::string& bucket_and_prefix, DownloadCache& cache, Reporter& reporter)
    : WebStore("s3://" + bucket_and_prefix, cache, reporter),
      bucket_(bucket_and_prefix.substr(0, bucket_and_prefix.find('/'))),
      prefix_(bucket_and_prefix.substr(std::min(bucket_.size() + 1, bucket_and_prefix.size()))),
      endpoint_(find_aws_endpoint()),
      always_signs_(has_named_aws_credentials()),
      region_(environment("AWS_REGION").value_or(environment("AWS_DEFAULT_REGION").value_or("us-east-1"))) {
  if (!Regex("^[[:alnum:]][[:alnum:]._-]*$").is_found_in(bucket_)) throw_error("'", bucket_, "' is no bucket's name");
  if (!is_region(region_)) throw_error("'", region_, "' is no region of AWS; check AWS_REGION");
  if (!prefix_.empty() && !prefix_.ends_with('/')) prefix_ += '/';
  if (has(base::split(prefix_, '/'), "..")) throw_error("the prefix ", prefix_, " cannot have .. in it");
  if (endpoint_ && endpoint_->ends_with('/')) endpoint_->pop_back();
}

HttpResponse S3Store::send_to_bucket(const std::string& key, const std::string& query, HttpRequest request,
                                     const std::optional<AwsCredentials>& credentials) {
  if (credentials) {
    const auto is_digest = [](const std::string& header) { return header.starts_with(kDigestHeader); };
    if (std::ranges::none_of(request.headers, is_digest))
      request.headers.push_back(kDigestHeader + sha256_of(request.body));
    if (!credentials->token.empty()) request.headers.push_back("x-amz-security-token: " + credentials->token);
  }
  for (bool is_corrected = false;; is_corrected = true) {
    std::unique_lock lock(mutex_);
    const std::string region = region_;
    lock.unlock();
    // A bucket with a dot in its name goes in the path, because the certificate of AWS does not cover it as a host
    // name.
    request.url = endpoint_ ? concat(*endpoint_, "/", bucket_)
                  : bucket_.find('.') != std::string::npos
                      ? concat("https://s3.", region, ".amazonaws.com/", bucket_)
                      : concat("https://", bucket_, ".s3.", region, ".amazonaws.com");
    request.url += concat("/", percent_encode(key, "/"), query.empty() ? "" : "?", query);
    if (credentials) request.key = {credentials->id, credentials->secret, region};
    HttpResponse response = send(request);
    if (response.is_success() || is_corrected) return response;
    std::string actual = response.header("x-amz-bucket-region");
    if (actual.empty()) actual = s3_field(response.body, "Region");
    if (actual == region || !is_region(actual)) return response;
    lock.lock();
    region_ = actual;
  }
}

HttpResponse S3Store::ask_bucket(const std::string& key, const std::string& query, const HttpRequest& request) {
  const auto send_as = [&](bool signs) {
    return send_to_bucket(key, query, request, signs ? find_aws_credentials(reporter()) : std::nullopt);
  };
  if (always_signs_ || !has({"GET", "HEAD"}, request.method)) return send_as(true);
  // A public bucket of another account may deny a key that was merely found on this machine, so both ways are tried.
  const bool signs = signs_reads_first_;
  HttpResponse first = send_as(signs);
  if (first.status != 403 || !find_aws_credentials(reporter())) return first;
  HttpResponse second = send_as(!signs);
  if (second.status == 403) return signs ? second : first;
  signs_reads_first_ = !signs;
  return second;
}

HttpResponse S3Store::ask(const std::string& name, HttpRequest request) {
  return ask_bucket(prefix_ + name, "", request);
}

std::optional<std::vector<StoredFile>> S3Store::list_keys(const std::string& start, Depth depth, HttpResponse& denial) {
  return list_bucket([&](const std::string& query) { return ask_bucket("", query, {}); }, prefix_ + start, depth,
                     reporter(), denial);
}

std::vector<StoredFile> S3Store::list(const Names& groups) {
  HttpResponse denial;
  auto files = list_keys("", Depth::top, denial);
  if (!files && parse_s3_error(denial.body).code == "AccessDenied") files = list_from_pages(groups);
  if (!files) fail_to_list(denial);
  return std::move(*files);
}

std::vector<StoredFile> S3Store::list_tree() {
  HttpResponse denial;
  auto files = list_keys("", Depth::all, denial);
  if (!files) fail("", denial);
  return std::move(*files);
}

std::vector<StoredFile> S3Store::find_all(const std::string& stem, const Names& extensions) {
  HttpResponse denial;
  const auto listed = list_keys(stem, Depth::top, denial);
  std::vector<StoredFile> files;
  for (const std::string& extension : extensions) {
    const std::string name = stem + extension;
    if (listed) {
      if (const StoredFile* file = find_named(*listed, extension)) files.push_back({name, file->size, file->version});
    } else if (const HttpResponse head = ask_with_retries(name, {.method = "HEAD"}); head.is_success()) {
      files.push_back({name, std::nullopt, head.header("etag")});
    }
  }
  return files;
}

HttpResponse S3Store::change(const std::string& name, const std::string& query, const HttpRequest& request) {
  HttpResponse response;
  bool must_restart = false;
  retry(reporter(), [&] {
    response = ask_bucket(prefix_ + name, query, request);
    // Completing a multipart upload can fail after the status 200 has been sent, so the body is checked too.
    const std::string code = parse_s3_error(response.body).code;
    must_restart = code == "ConditionalRequestConflict" && request.method == "POST";
    if (must_restart) response.status = 409;
    if (code == "PreconditionFailed") response.status = 412;
    if (must_restart || response.status == 412) return;
    if (code == "ConditionalRequestConflict" || code == "RequestTimeout" || (response.is_success() && !code.empty()))
      throw TransientError(concat(location(), name, " answered ", code));
  });
  if (response.status == 403 && !find_aws_credentials(reporter())) {
    throw UnreachableError(
        location() + " cannot be written anonymously; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
        response.status);
  }
  if (!response.is_success() && response.status != 412 && !must_restart) fail(name, response);
  return response;
}

std::unique_ptr<Upload> S3Store::prepare(const std::string& name, const OpenFile& content, const std::string& sha256,
                                         bool replaces) {
  constexpr uint64_t kSmallestPart = 5 << 20;
  constexpr uint64_t kMostParts = 10'000;
  const uint64_t part_bytes =
      std::max({parse_size("ANYCCL_S3_PART_SIZE", environment("ANYCCL_S3_PART_SIZE").value_or("256M")), kSmallestPart,
                content.size() / kMostParts + 1});
  // Only a multipart upload can be sent before it is committed.
  if (replaces || content.size() > part_bytes) return upload_in_parts(*this, name, content, sha256, part_bytes);
  return upload_in_one_request(
      *this, name,
      {.headers = {kDigestHeader + sha256}, .upload = counted_part(content, 0, content.size(), reporter())});
}

std::unique_ptr<Upload> S3Store::prepare_text(const std::string& name, const std::string& text) {
  return upload_in_one_request(*this, name, {.headers = {"Content-Type: text/plain"}, .body = text});
}

std::unique_ptr<Upload> S3Store::prepare_copy(Store& source, const StoredFile& file) {
  constexpr uint64_t kLargestCopy = 5'000'000'000;
  const auto* other = dynamic_cast<const S3Store*>(&source);
  if (other == nullptr || file.version.empty() || !file.size || *file.size > kLargestCopy) return nullptr;
  return copy_on_server(*this, source, file, concat("/", other->bucket_, "/", other->prefix_, file.name));
}

// Amazon obeys the condition, and MinIO ignores it. The request is repeated without it if the server does not implement
// it, or denies it, as Amazon does to a role that may delete but not read.
Removal S3Store::remove(const StoredFile& file) {
  HttpRequest request{.method = "DELETE"};
  if (!file.version.empty()) request.headers = {"If-Match: " + file.version};
  for (;; request.headers.clear()) {
    try {
      return change(file.name, "", request).is_success() ? Removal::gone : Removal::replaced;
    } catch (const UnreachableError& error) {
      const bool has_condition = !request.headers.empty();
      if (has_condition && error.status == 404) return Removal::gone;
      if (has_condition && (error.status == 403 || error.status == 501)) continue;
      if (error.status != 403) throw;
      return Removal::denied;
    }
  }
}

// This is only tidying, so a role that may not list or abort uploads can still push.
void S3Store::abort_uploads_of(const std::string& name) {
  HttpResponse listing;
  retry(reporter(),
        [&] { listing = ask_bucket("", concat("prefix=", percent_encode(prefix_ + name), "&uploads="), {}); });
  for (const auto& [key, id] : unfinished_uploads(listing.body)) {
    if (key == prefix_ + name) abort_upload(*this, name, id);
  }
}

std::unique_ptr<StoreLock> S3Store::lock(const std::string& stem) {
  auto lock = std::make_unique<S3Lock>(*this, stem + kLockExtension);
  if (lock->was_abandoned()) {
    for (const char* extension : {artifact::kZstdExtension, artifact::kXzExtension}) abort_uploads_of(stem + extension);
  }
  return lock;
}

}  // namespace anyccl::release::store

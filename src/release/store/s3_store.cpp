#include "release/store/s3_store.hpp"

#include "base/environment.hpp"
#include "release/files/digest.hpp"
#include "release/input/size.hpp"
#include "release/store/listings.hpp"
#include "release/support/percent.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;
using base::environment;

constexpr long kNameIsTaken = 412;
constexpr const char* kDigestHeader = "x-amz-content-sha256: ";

// The region becomes part of a host name, so it must be checked.
bool is_region(const std::string& name) { return Regex("^[a-z0-9-]+$").is_found_in(name); }

}  // namespace

S3Store::S3Store(const std::string& bucket_and_prefix, DownloadCache& cache, Reporter& reporter)
    : WebStore("s3://" + bucket_and_prefix, cache, reporter),
      bucket_(bucket_and_prefix.substr(0, bucket_and_prefix.find('/'))),
      prefix_(bucket_and_prefix.substr(std::min(bucket_.size() + 1, bucket_and_prefix.size()))),
      endpoint_(environment("AWS_ENDPOINT_URL_S3") ? environment("AWS_ENDPOINT_URL_S3")
                                                   : environment("AWS_ENDPOINT_URL")),
      key_id_(environment("AWS_ACCESS_KEY_ID")),
      secret_(environment("AWS_SECRET_ACCESS_KEY")),
      region_(environment("AWS_REGION").value_or(environment("AWS_DEFAULT_REGION").value_or("us-east-1"))) {
  if (!Regex("^[[:alnum:]][[:alnum:]._-]*$").is_found_in(bucket_)) throw_error("'", bucket_, "' is no bucket's name");
  if (!is_region(region_)) throw_error("'", region_, "' is no region of AWS; check AWS_REGION");
  if (key_id_.has_value() != secret_.has_value())
    throw_error("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
  if (!prefix_.empty() && !prefix_.ends_with('/')) prefix_ += '/';
  if (has(base::split(prefix_, '/'), "..")) throw_error("the prefix ", prefix_, " cannot have .. in it");
  if (endpoint_ && endpoint_->ends_with('/')) endpoint_->pop_back();
}

HttpResponse S3Store::ask_bucket(const std::string& key, const std::string& query, HttpRequest request) {
  if (key_id_) {
    const auto is_digest = [](const std::string& header) { return header.starts_with(kDigestHeader); };
    if (std::ranges::none_of(request.headers, is_digest))
      request.headers.push_back(kDigestHeader + sha256_of(request.body));
    if (const auto token = environment("AWS_SESSION_TOKEN"))
      request.headers.push_back("x-amz-security-token: " + *token);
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
    if (key_id_) request.key = {*key_id_, *secret_, region};
    HttpResponse response = send(request);
    if (response.is_success() || is_corrected) return response;
    std::string actual = response.header("x-amz-bucket-region");
    if (actual.empty()) actual = s3_field(response.body, "Region");
    if (actual == region || !is_region(actual)) return response;
    lock.lock();
    region_ = actual;
  }
}

HttpResponse S3Store::ask(const std::string& name, HttpRequest request) {
  return ask_bucket(prefix_ + name, "", std::move(request));
}

std::vector<StoredFile> S3Store::list(const Names& groups) {
  HttpResponse denial;
  auto files = list_bucket([&](const std::string& query) { return ask_bucket("", query, {}); }, prefix_, Depth::top,
                           reporter(), denial);
  if (!files && parse_s3_error(denial.body).code == "AccessDenied") files = list_from_pages(groups);
  if (!files) fail_to_list(denial);
  return std::move(*files);
}

std::vector<StoredFile> S3Store::list_tree() {
  HttpResponse denial;
  auto files = list_bucket([&](const std::string& query) { return ask_bucket("", query, {}); }, prefix_, Depth::all,
                           reporter(), denial);
  if (!files) fail("", denial);
  return std::move(*files);
}

HttpResponse S3Store::change(const std::string& name, const std::string& query, const HttpRequest& request) {
  HttpResponse response;
  retry(reporter(), [&] {
    response = ask_bucket(prefix_ + name, query, request);
    // Completing a multipart upload can fail after the status 200 has been sent, so the body is checked too.
    const std::string code = parse_s3_error(response.body).code;
    if (code == "ConditionalRequestConflict" || code == "RequestTimeout" || (response.is_success() && !code.empty()))
      throw TransientError(concat(location(), name, " answered ", code));
  });
  if (response.status == 403 && !key_id_)
    throw UnreachableError(location() +
                           " cannot be written anonymously; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  if (!response.is_success() && response.status != kNameIsTaken) fail(name, response);
  return response;
}

HttpResponse S3Store::upload(const std::string& name, const std::string& query, Names headers,
                             HttpRequest::Upload part) {
  // Bytes that a retry sends again are not counted as progress twice.
  part.on_sent = [this, left = part.size](size_t size) mutable {
    const uint64_t counted = std::min<uint64_t>(size, left);
    left -= counted;
    reporter().advance(0, static_cast<int64_t>(counted));
  };
  return change(name, query, {.method = "PUT", .headers = std::move(headers), .upload = std::move(part)});
}

HttpResponse S3Store::upload_in_parts(const std::string& name, const OpenFile& content, const Names& conditions,
                                      uint64_t part_bytes) {
  const HttpResponse start =
      change(name, "uploads=", {.method = "POST", .headers = {"Content-Type: application/octet-stream"}});
  const std::string id = "uploadId=" + percent_encode(s3_field(start.body, "UploadId"));
  // Abort a failed upload, because S3 keeps charging for its parts.
  const auto abandon = [&] {
    try {
      ask_bucket(prefix_ + name, id, {.method = "DELETE"});
    } catch (const UnreachableError& error) {
      reporter().warn(concat("parts of ", name, " are left in the bucket: ", error.what()));
    }
  };
  try {
    HttpRequest end{.method = "POST", .headers = conditions, .body = "<CompleteMultipartUpload>"};
    for (uint64_t offset = 0, number = 1; offset < content.size(); offset += part_bytes, ++number) {
      const uint64_t size = std::min(part_bytes, content.size() - offset);
      const HttpResponse part =
          upload(name, concat("partNumber=", number, "&", id), {kDigestHeader + sha256_of(content, offset, size)},
                 {&content, offset, size, {}});
      end.body += concat("<Part><PartNumber>", number, "</PartNumber><ETag>", part.header("etag"), "</ETag></Part>");
    }
    end.body += "</CompleteMultipartUpload>";
    end.headers.emplace_back("Content-Type: application/xml");
    HttpResponse response = change(name, id, end);
    if (response.status == kNameIsTaken) abandon();
    return response;
  } catch (const UnreachableError&) {
    abandon();
    throw;
  }
}

bool S3Store::put(const std::string& name, const OpenFile& content, const std::string& sha256, bool overwrite) {
  constexpr uint64_t kSmallestPart = 5 << 20;
  constexpr uint64_t kMostParts = 10'000;
  const uint64_t part_bytes =
      std::max({parse_size("ANYCCL_S3_PART_SIZE", environment("ANYCCL_S3_PART_SIZE").value_or("256M")), kSmallestPart,
                content.size() / kMostParts + 1});
  Names headers;
  if (!overwrite) headers.emplace_back("If-None-Match: *");
  if (content.size() > part_bytes) return upload_in_parts(name, content, headers, part_bytes).is_success();
  headers.push_back(kDigestHeader + sha256);
  return upload(name, "", headers, {&content, 0, content.size(), {}}).is_success();
}

void S3Store::remove(const std::string& name) { change(name, "", {.method = "DELETE"}); }

}  // namespace anyccl::release::store

#include "release/store/s3_upload.hpp"

#include "release/files/digest.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;

constexpr const char* kOnlyIfAbsent = "If-None-Match: *";
constexpr const char* kBinaryContent = "Content-Type: application/octet-stream";

class SingleUpload : public Upload {
 public:
  SingleUpload(S3Store& store, std::string name, HttpRequest request)
      : store_(store), name_(std::move(name)), request_(std::move(request)) {}

  bool commit(bool overwrite) override {
    HttpRequest request = request_;
    request.method = "PUT";
    if (!overwrite) request.headers.emplace_back(kOnlyIfAbsent);
    return store_.change(name_, "", request).is_success();
  }

 private:
  S3Store& store_;
  std::string name_;
  HttpRequest request_;
};

// The source is checked after the copy. S3 could check it before, but libcurl 7.88 signs a request wrongly if one
// header's name begins with another's, as x-amz-copy-source-if-match does.
class ServerCopy : public SingleUpload {
 public:
  ServerCopy(S3Store& store, Store& source, const StoredFile& file, const std::string& path)
      : SingleUpload(store, file.name,
                     {.headers = {"x-amz-copy-source: " + percent_encode(path, "/"), kBinaryContent}}),
        source_(source),
        file_(file) {}

  bool commit(bool overwrite) override {
    if (!SingleUpload::commit(overwrite)) return false;
    const std::optional<StoredFile> now = source_.find(file_.name);
    return now && now->version == file_.version;
  }

 private:
  Store& source_;
  StoredFile file_;
};

class MultipartUpload : public Upload {
 public:
  MultipartUpload(S3Store& store, std::string name, const OpenFile& content, std::string sha256, uint64_t part_bytes)
      : store_(store), name_(std::move(name)), content_(content), sha256_(std::move(sha256)), part_bytes_(part_bytes) {}
  ~MultipartUpload() override { abort(); }

  void send_parts() {
    const HttpResponse start = store_.change(name_, "uploads=", {.method = "POST", .headers = {kBinaryContent}});
    id_ = s3_field(start.body, "UploadId");
    if (id_.empty()) throw UnreachableError(concat(store_.location(), name_, " answered with no id for the upload"));
    parts_.clear();
    Digest whole;
    for (uint64_t offset = 0, number = 1; offset < content_.size(); offset += part_bytes_, ++number) {
      const uint64_t size = std::min(part_bytes_, content_.size() - offset);
      Digest digest;
      const auto add = [&](Bytes piece) {
        digest.add(piece);
        whole.add(piece);
      };
      content_.read(add, offset, size);
      const HttpResponse part = store_.change(name_, concat("partNumber=", number, "&uploadId=", percent_encode(id_)),
                                              {.method = "PUT",
                                               .headers = {S3Store::kDigestHeader + digest.hex()},
                                               .upload = counted_part(content_, offset, size, store_.reporter())});
      parts_ += concat("<Part><PartNumber>", number, "</PartNumber><ETag>", part.header("etag"), "</ETag></Part>");
    }
    if (whole.hex() != sha256_) throw_error(content_.name(), " changed while it was being pushed");
  }

  // After a conflict S3 refuses to complete the same upload, so each further try sends all parts again.
  bool commit(bool overwrite) override {
    HttpResponse response;
    retry(store_.reporter(), [&] {
      if (id_.empty()) {
        store_.reporter().advance(static_cast<int64_t>(content_.size()), 0);
        send_parts();
      }
      HttpRequest end{.method = "POST",
                      .headers = {"Content-Type: application/xml"},
                      .body = "<CompleteMultipartUpload>" + parts_ + "</CompleteMultipartUpload>"};
      if (!overwrite) end.headers.emplace_back(kOnlyIfAbsent);
      response = store_.change(name_, "uploadId=" + percent_encode(id_), end);
      if (response.status != 409) return;
      abort();
      throw TransientError(concat(store_.location(), name_, " answered ConditionalRequestConflict"));
    });
    if (response.is_success()) id_.clear();
    return response.is_success();
  }

 private:
  void abort() {
    if (!id_.empty()) abort_upload(store_, name_, std::exchange(id_, ""));
  }

  S3Store& store_;
  std::string name_;
  const OpenFile& content_;
  std::string sha256_;
  uint64_t part_bytes_;
  std::string id_;  // It is empty unless an upload is open.
  std::string parts_;
};

}  // namespace

std::unique_ptr<Upload> upload_in_one_request(S3Store& store, const std::string& name, HttpRequest request) {
  return std::make_unique<SingleUpload>(store, name, std::move(request));
}

std::unique_ptr<Upload> upload_in_parts(S3Store& store, const std::string& name, const OpenFile& content,
                                        const std::string& sha256, uint64_t part_bytes) {
  auto upload = std::make_unique<MultipartUpload>(store, name, content, sha256, part_bytes);
  upload->send_parts();
  return upload;
}

std::unique_ptr<Upload> copy_on_server(S3Store& store, Store& source, const StoredFile& file, const std::string& path) {
  return std::make_unique<ServerCopy>(store, source, file, path);
}

HttpRequest::Upload counted_part(const OpenFile& content, uint64_t offset, uint64_t size, Reporter& reporter) {
  // Bytes that a retry sends again are not counted twice. Each try copies the request, so the count is shared.
  const auto on_sent = [&reporter, left = std::make_shared<uint64_t>(size)](size_t sent) {
    const uint64_t counted = std::min<uint64_t>(sent, *left);
    *left -= counted;
    reporter.advance(0, static_cast<int64_t>(counted));
  };
  return {&content, offset, size, on_sent};
}

void abort_upload(S3Store& store, const std::string& name, const std::string& id) {
  try {
    store.change(name, "uploadId=" + percent_encode(id), {.method = "DELETE"});
  } catch (const std::exception& error) {
    const auto* refusal = dynamic_cast<const UnreachableError*>(&error);
    if (refusal == nullptr || refusal->status != 404)
      store.reporter().warn(concat("parts of ", name, " are left in the bucket: ", error.what()));
  }
}

}  // namespace anyccl::release::store

// The ways to put a file into an S3 bucket.
#pragma once

#include "release/store/s3_store.hpp"

namespace anyccl::release::store {

// The commit sends `request` as a PUT.
std::unique_ptr<Upload> upload_in_one_request(S3Store& store, const std::string& name, HttpRequest request);

// Sends the parts now. The commit completes the upload.
std::unique_ptr<Upload> upload_in_parts(S3Store& store, const std::string& name, const OpenFile& content,
                                        const std::string& sha256, uint64_t part_bytes);

// The commit has the server copy a file of `source`, which it knows as /BUCKET/KEY, and gives it the same name.
std::unique_ptr<Upload> copy_on_server(S3Store& store, Store& source, const StoredFile& file, const std::string& path);

// Returns a part of a file as a request's body, which reports its progress.
HttpRequest::Upload counted_part(const OpenFile& content, uint64_t offset, uint64_t size, Reporter& reporter);

// Frees the parts of an upload, for which S3 would go on charging. It only warns if that fails.
void abort_upload(S3Store& store, const std::string& name, const std::string& id);

}  // namespace anyccl::release::store

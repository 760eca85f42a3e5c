// Parses the ways in which servers list their files: HTML index pages, and the XML of S3.
#pragma once

#include "release/store/http.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::store {

// Returns the file names that an HTML page links to. Relative links into other folders are left out.
Names linked_files(const std::string& page);

// Returns the files and folders directly below an HTML page that it links to. A folder's name ends with a slash.
Names linked_entries(const std::string& page);

struct S3Error {
  std::string code;  // Empty if the body is not an S3 error.
  std::string message;
};

S3Error parse_s3_error(const std::string& body);
// Returns the text of an element directly below the root of an S3 response.
std::string s3_field(const std::string& body, const char* name);

// Returns the key and the id of each upload in a response to ListMultipartUploads.
std::vector<std::pair<std::string, std::string>> unfinished_uploads(const std::string& body);

enum class Depth { top, all };

// Lists the files below a prefix with ListObjectsV2. `ask` sends one query. If the server denies the listing, this
// returns nothing, and `denial` gets the response.
std::optional<std::vector<StoredFile>> list_bucket(const std::function<HttpResponse(const std::string& query)>& ask,
                                                   const std::string& prefix, Depth depth, Reporter& reporter,
                                                   HttpResponse& denial);

}  // namespace anyccl::release::store

// What servers say of the files that they hold.
#pragma once

#include "release/store/http.hpp"
#include "release/store/store.hpp"

namespace anyccl::release::store {

// The last parts of the links in a page of HTML, but for links into other folders.
Names linked_files(const std::string& page);

// What a page of HTML links to directly below itself. The name of a folder ends with a slash.
Names linked_entries(const std::string& page);

struct S3Error {
  std::string code;  // Empty if the body is no error of S3's.
  std::string message;
};

S3Error parse_s3_error(const std::string& body);
// The text of an element below the root of an answer of S3's.
std::string s3_field(const std::string& body, const char* name);

enum class Depth { top, all };

// The files below a prefix, through ListObjectsV2. `ask` sends one query. If the server will not list, `refusal` gets
// its answer.
std::optional<std::vector<StoredFile>> list_bucket(const std::function<Response(const std::string& query)>& ask,
                                                   const std::string& prefix, Depth depth, Reporter& reporter,
                                                   Response& refusal);

}  // namespace anyccl::release::store

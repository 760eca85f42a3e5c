#include "release/store/listings.hpp"

#include <pugixml.hpp>
#include <set>

#include "release/support/percent.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::store {
namespace {

// Decodes character references such as &amp;. HTML is not XML, but in an attribute those are the same in both.
std::string without_references(const std::string& text) {
  pugi::xml_document document;
  return document.load_string(("<a>" + text + "</a>").c_str()) ? document.first_child().child_value() : text;
}

Names link_targets(const std::string& page) {
  static const Regex link(R"re((?i)<a\s(?:[^>]*\s)?href\s*=\s*("[^"]*"|'[^']*'|[^\s>]+))re");
  Names targets = link.captures_in(page);
  for (std::string& target : targets) {
    if (target[0] == '"' || target[0] == '\'') target = target.substr(1, target.size() - 2);
    target = without_references(target);
    target.resize(std::min(target.size(), target.find_first_of("?#")));
    if (target.starts_with("./")) target.erase(0, 2);
  }
  return targets;
}

}  // namespace

Names linked_files(const std::string& page) {
  Names names;
  for (const std::string& target : link_targets(page)) {
    const bool is_absolute = target.starts_with('/') || target.find("://") != std::string::npos;
    const std::string name = percent_decode(is_absolute ? target.substr(target.rfind('/') + 1) : target);
    if (!name.empty() && name.find('/') == std::string::npos) names.push_back(name);
  }
  return names;
}

Names linked_entries(const std::string& page) {
  std::set<std::string> names;
  for (const std::string& target : link_targets(page)) {
    const std::string name = percent_decode(target);
    const std::string first = name.substr(0, name.find('/'));
    if (!has({"", ".", ".."}, first) && name.size() <= first.size() + 1) names.insert(name);
  }
  return {names.begin(), names.end()};
}

S3Error parse_s3_error(const std::string& body) {
  pugi::xml_document document;
  document.load_buffer(body.data(), body.size());
  return {document.child("Error").child_value("Code"), document.child("Error").child_value("Message")};
}

std::string s3_field(const std::string& body, const char* name) {
  pugi::xml_document document;
  document.load_buffer(body.data(), body.size());
  return document.document_element().child_value(name);
}

std::vector<std::pair<std::string, std::string>> unfinished_uploads(const std::string& body) {
  pugi::xml_document document;
  document.load_buffer(body.data(), body.size());
  std::vector<std::pair<std::string, std::string>> uploads;
  for (const pugi::xml_node& upload : document.child("ListMultipartUploadsResult").children("Upload"))
    uploads.emplace_back(upload.child_value("Key"), upload.child_value("UploadId"));
  return uploads;
}

std::optional<std::vector<StoredFile>> list_bucket(const std::function<HttpResponse(const std::string& query)>& ask,
                                                   const std::string& prefix, Depth depth, Reporter& reporter,
                                                   HttpResponse& denial) {
  std::vector<StoredFile> files;
  std::set<std::string> tokens;
  for (std::string token;;) {
    pugi::xml_document document;
    HttpResponse response;
    retry(reporter, [&] {
      // The parameters are in alphabetical order, as the request's signature requires.
      response = ask((token.empty() ? "" : "continuation-token=" + percent_encode(token) + "&") +
                     (depth == Depth::top ? "delimiter=%2F&" : "") + "list-type=2&prefix=" + percent_encode(prefix));
      const bool is_whole =
          document.load_buffer(response.body.data(), response.body.size()) && document.child("ListBucketResult");
      if (response.is_success() && !is_whole) throw TransientError("the listing of " + prefix + " is broken");
    });
    if (!response.is_success()) {
      denial = std::move(response);
      return std::nullopt;
    }
    const pugi::xml_node result = document.child("ListBucketResult");
    for (const pugi::xml_node& item : result.children("Contents")) {
      const std::string key = item.child_value("Key");
      const bool is_too_deep = depth == Depth::top && key.find('/', prefix.size()) != std::string::npos;
      if (!key.starts_with(prefix) || key.ends_with('/') || is_too_deep) continue;
      files.push_back({key.substr(prefix.size()), base::parse_number<uint64_t>(item.child_value("Size")),
                       item.child_value("ETag")});
    }
    if (!result.child("IsTruncated").text().as_bool()) return files;
    token = result.child_value("NextContinuationToken");
    if (token.empty() || !tokens.insert(token).second)
      throw UnreachableError("the listing of " + prefix + " does not go on to its end");
  }
}

}  // namespace anyccl::release::store

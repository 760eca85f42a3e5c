#pragma once

#include <functional>
#include <map>
#include <optional>

#include "release/files/open_file.hpp"
#include "release/support/lists.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::store {

// The error for a server that could not be reached, or that would not answer. It says nothing about what the server
// holds.
class UnreachableError : public std::runtime_error {
 public:
  explicit UnreachableError(const std::string& what, long status = 0) : std::runtime_error(what), status(status) {}
  long status;  // The HTTP status, if that is the reason.
};

// A failure after which another try may work.
class TransientError : public UnreachableError {
 public:
  explicit TransientError(const std::string& what, double least_wait = 0)
      : UnreachableError(what), least_wait(least_wait) {}
  double least_wait;
};

struct HttpResponse {
  std::string header(const std::string& lower_case_name) const;
  bool is_success() const { return status / 100 == 2; }

  long status = 0;
  std::map<std::string, std::string> headers;
  std::string body;
};

struct HttpRequest {
  struct AwsKey {
    std::string id;
    std::string secret;
    std::string region;
  };

  // A part of a file, as the body of a PUT.
  struct Upload {
    const OpenFile* file;
    uint64_t offset;
    uint64_t size;
    std::function<void(size_t)> on_sent;
  };

  std::string url = {};
  std::string method = "GET";
  Names headers = {};              // Authorization is not passed on in a redirect to another host.
  std::optional<AwsKey> key = {};  // A signed request follows no redirect.
  std::string body = {};
  std::optional<Upload> upload = {};
  // If set, this is called with the headers of a successful response. The body then goes to the sink that it returns.
  std::function<Sink(const HttpResponse&)> receive = {};
};

// Returns the number of seconds in an environment variable, or `usual` if it is not set.
double seconds_setting(const char* name, double usual);

// Sends the request once. Throws TransientError if the connection breaks, or if the status asks to try again later.
HttpResponse send(const HttpRequest& request);

// Repeats `attempt` after each TransientError, with exponential backoff. A try after which `has_progressed` returns
// true resets the count of tries.
void retry(Reporter& reporter, const std::function<void()>& attempt, const std::function<bool()>& has_progressed = {});

// Returns the URL without its password and its query, either of which may be secret.
std::string public_url(const std::string& url);
// Returns the part "https://host:port" of a URL.
std::string origin_of(const std::string& url);

}  // namespace anyccl::release::store

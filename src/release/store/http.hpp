#pragma once

#include <functional>
#include <map>
#include <optional>

#include "release/support/lists.hpp"
#include "release/files/open_file.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::store {

// A server could not be asked, or would not say. That tells nothing of what it holds.
class Unreachable : public std::runtime_error {
 public:
  explicit Unreachable(const std::string& what, long status = 0) : std::runtime_error(what), status(status) {}
  long status;  // Of the answer, if that is the reason.
};

// Another try may work.
class Transient : public Unreachable {
 public:
  explicit Transient(const std::string& what, double least_wait = 0) : Unreachable(what), least_wait(least_wait) {}
  double least_wait;
};

struct Response {
  std::string header(const std::string& lower_case_name) const;
  bool is_success() const { return status / 100 == 2; }

  long status = 0;
  std::map<std::string, std::string> headers;
  std::string body;
};

struct Request {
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
  Names headers = {};              // Authorization is not passed on to another host.
  std::optional<AwsKey> key = {};  // A signed request follows no redirect.
  std::string body = {};
  std::optional<Upload> upload = {};
  // Called with the headers of a success. The body then goes to the sink that it returns.
  std::function<Sink(const Response&)> receive = {};
};

// One try. Throws Transient for a broken connection, and for a status that asks for patience.
Response send(const Request& request);

// Repeats `attempt` after a Transient, with growing waits. One that `has_progressed` does not count against the limit.
void retry(Reporter& reporter, const std::function<void()>& attempt, const std::function<bool()>& has_progressed = {});

// Without a password or a query, which may be secret.
std::string public_url(const std::string& url);
// "https://host:port", of a URL.
std::string origin_of(const std::string& url);

}  // namespace anyccl::release::store

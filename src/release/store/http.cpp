#include "release/store/http.hpp"

#include <curl/curl.h>

#include <cmath>
#include <exception>
#include <thread>

#include "base/clock.hpp"
#include "base/environment.hpp"
#include "base/hash.hpp"
#include "base/scope_exit.hpp"
#include "release/support/lazy_library.hpp"

namespace anyccl::release::store {
namespace {

using base::concat;

struct Libcurl {
  static const Libcurl& get() {
    static const Libcurl functions;
    return functions;
  }
  Libcurl() { global_init(CURL_GLOBAL_DEFAULT); }

  LazyLibrary library{"libcurl.so.4", "libcurl4-openssl-dev"};
  ANYCCL_LAZY_FUNCTION(curl, easy_cleanup);
  ANYCCL_LAZY_FUNCTION(curl, easy_init);
  ANYCCL_LAZY_FUNCTION(curl, easy_perform);
  ANYCCL_LAZY_FUNCTION(curl, easy_reset);
  ANYCCL_LAZY_FUNCTION(curl, easy_setopt);
  ANYCCL_LAZY_FUNCTION(curl, easy_strerror);
  ANYCCL_LAZY_FUNCTION(curl, global_init);
  ANYCCL_LAZY_FUNCTION(curl, slist_append);
  ANYCCL_LAZY_FUNCTION(curl, slist_free_all);
};

bool is_permanent(CURLcode code) {
  return code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT || code == CURLE_TOO_MANY_REDIRECTS ||
         code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

// The reporter of the retry() that this thread is in, which may cancel the transfer.
thread_local Reporter* current_reporter = nullptr;

class CurlTransfer {
 public:
  explicit CurlTransfer(const HttpRequest& request) : request_(request) {}

  HttpResponse run() {
    curl_slist* headers = nullptr;
    const base::ScopeExit clean_up([&] {
      curl_.easy_reset(handle());
      curl_.slist_free_all(headers);
    });
    for (const std::string& header : request_.headers) headers = curl_.slist_append(headers, header.c_str());
    set(CURLOPT_HTTPHEADER, headers);
    std::string reason(CURL_ERROR_SIZE, '\0');
    set(CURLOPT_ERRORBUFFER, reason.data());
    set_destination();
    set_callbacks();

    const CURLcode code = curl_.easy_perform(handle());
    if (failure_) std::rethrow_exception(failure_);
    const std::string url = public_url(request_.url);
    if (code != CURLE_OK) {
      const std::string message = concat(url, ": ", reason[0] != '\0' ? reason.c_str() : curl_.easy_strerror(code));
      if (is_permanent(code)) throw UnreachableError(message);
      throw TransientError(message);
    }
    const long status = response_.status;
    // A 429 from GitHub is left to GitHubApi, which knows the rules of its rate limits.
    if (status == 408 || (status == 429 && response_.header("x-ratelimit-limit").empty()) ||
        (status >= 500 && status != 501))
      throw TransientError(concat(url, " answered ", status),
                           base::parse_number<unsigned>(response_.header("retry-after")).value_or(0));
    take({});
    return std::move(response_);
  }

 private:
  // Each thread has one handle, which keeps its connections open between requests.
  CURL* handle() const {
    thread_local const std::unique_ptr<CURL, void (*)(CURL*)> own(curl_.easy_init(), curl_.easy_cleanup);
    return own.get();
  }

  template <class Value>
  void set(CURLoption option, Value value) const {
    const CURLcode code = curl_.easy_setopt(handle(), option, value);
    if (code != CURLE_OK) throw_error("libcurl refuses its option ", option, ": ", curl_.easy_strerror(code));
  }

  void set_destination() const {
    const auto timeout = std::lround(std::max(seconds_setting("ANYCCL_HTTP_TIMEOUT", 60), 1.0));
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_REDIR_PROTOCOLS_STR, request_.url.starts_with("https:") ? "https" : "http,https");
    set(CURLOPT_FOLLOWLOCATION, request_.key || !has({"GET", "HEAD"}, request_.method) ? 0L : 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_USERAGENT, "anyccl");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 256L << 10);
    set(CURLOPT_CONNECTTIMEOUT, timeout);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, timeout);
    if (const auto bundle = base::environment("CURL_CA_BUNDLE")) set(CURLOPT_CAINFO, bundle->c_str());
    if (request_.key) {
      set(CURLOPT_AWS_SIGV4, concat("aws:amz:", request_.key->region, ":s3").c_str());
      set(CURLOPT_USERNAME, request_.key->id.c_str());
      set(CURLOPT_PASSWORD, request_.key->secret.c_str());
    }
    if (request_.upload) {
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request_.upload->size));
    } else if (request_.method == "HEAD") {
      set(CURLOPT_NOBODY, 1L);
    } else if (request_.method != "GET") {
      if (request_.method != "DELETE") set(CURLOPT_POSTFIELDS, request_.body.c_str());
      set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    }
  }

  // Catches exceptions and stores them for run(), because none may pass through libcurl.
  template <size_t (CurlTransfer::*kAction)(char*, size_t)>
  static size_t callback(char* data, size_t size, size_t count, void* self) {
    auto* transfer = static_cast<CurlTransfer*>(self);
    try {
      return (transfer->*kAction)(data, size * count);
    } catch (...) {
      transfer->failure_ = std::current_exception();
      return CURL_READFUNC_ABORT;
    }
  }

  static int on_wait(void* self, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
                     curl_off_t /*sent*/) {
    return static_cast<int>(callback<&CurlTransfer::check_cancelled>(nullptr, 0, 0, self));
  }

  size_t check_cancelled(char* /*data*/, size_t /*size*/) {
    if (reporter_ != nullptr) reporter_->check_cancelled();
    return 0;
  }

  void set_callbacks() {
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, on_wait);
    set(CURLOPT_HEADERFUNCTION, callback<&CurlTransfer::on_header>);
    set(CURLOPT_WRITEFUNCTION, callback<&CurlTransfer::on_body>);
    set(CURLOPT_READFUNCTION, callback<&CurlTransfer::on_upload>);
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_XFERINFODATA})
      set(option, this);
  }

  size_t on_header(char* data, size_t size) {
    const std::string_view line(data, size);
    if (line.starts_with("HTTP/")) {
      response_ = {base::parse_number<long>(line.substr(line.find(' ') + 1, 3)).value_or(0), {}, {}};
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      response_.headers[base::lower_case(line.substr(0, colon))] = base::trim(line.substr(colon + 1));
    }
    return size;
  }

  size_t on_body(char* data, size_t size) {
    take({data, size});
    return size;
  }

  size_t on_upload(char* data, size_t size) {
    if (!request_.upload) return 0;
    const auto& [file, offset, total, on_sent] = *request_.upload;
    size = file->read_at(offset + sent_, data, std::min<uint64_t>(size, total - sent_));
    sent_ += size;
    on_sent(size);
    return size;
  }

  void take(Bytes piece) {
    constexpr size_t kMostBytes = size_t{64} << 20;
    if (request_.receive && response_.is_success()) {
      if (!sink_) sink_ = request_.receive(response_);
      return sink_(piece);
    }
    response_.body += piece;
    if (response_.body.size() > kMostBytes)
      throw UnreachableError(public_url(request_.url) + " answers with over 64 MiB");
  }

  const Libcurl& curl_ = Libcurl::get();
  const HttpRequest& request_;
  Reporter* reporter_ = current_reporter;
  HttpResponse response_;
  Sink sink_;
  uint64_t sent_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

double seconds_setting(const char* name, double usual) {
  const std::optional<std::string> text = base::environment(name);
  const double seconds = text ? base::parse_number<double>(*text).value_or(-1) : usual;
  if (std::isnan(seconds) || seconds < 0 || seconds > 86400)
    throw_error(name, " must be a number of seconds up to 86400, not '", text.value_or(""), "'");
  return seconds;
}

std::string HttpResponse::header(const std::string& lower_case_name) const {
  const auto found = headers.find(lower_case_name);
  return found != headers.end() ? found->second : "";
}

HttpResponse send(const HttpRequest& request) {
  for (const std::string& header : request.headers) {
    if (base::printable(header) != header)
      throw_error("the header ", header.substr(0, header.find(':')), " would hold a control character");
  }
  return CurlTransfer(request).run();
}

void retry(Reporter& reporter, const std::function<void()>& attempt, const std::function<bool()>& has_progressed) {
  constexpr int kMostTries = 6;
  constexpr double kLongestWait = 300;
  const double first_wait = seconds_setting("ANYCCL_RETRY_WAIT", 0.5);
  const base::ScopeExit restore([outer = std::exchange(current_reporter, &reporter)] { current_reporter = outer; });
  for (int tries = 1;; ++tries) {
    try {
      return attempt();
    } catch (const TransientError& error) {
      if (has_progressed && has_progressed()) tries = 1;
      if (tries == kMostTries) throw UnreachableError(concat(error.what(), " (tried ", tries, " times)"));
      if (error.least_wait > kLongestWait)
        throw UnreachableError(concat(error.what(), "; try again in ", std::lround(error.least_wait / 60), " minutes"));
      // Add jitter, so that jobs that failed together do not all retry together.
      const double jitter = 1 + static_cast<double>(base::random_token() % 100) / 400;
      const double wait = std::max(error.least_wait, std::ldexp(first_wait, tries - 1) * jitter);
      reporter.note(concat(error.what(), "; trying again in ", std::round(wait * 10) / 10, " s"));
      for (const auto end = base::Clock::now() + base::from_seconds(wait); base::Clock::now() < end;) {
        reporter.check_cancelled();
        std::this_thread::sleep_until(std::min(end, base::Clock::now() + base::from_seconds(0.1)));
      }
    }
  }
}

std::string origin_of(const std::string& url) { return url.substr(0, url.find_first_of("/?#", url.find("://") + 3)); }

std::string public_url(const std::string& url) {
  std::string shown = url.substr(0, url.find('?'));
  const size_t host = shown.find("://") + 3;
  if (const size_t at = origin_of(shown).rfind('@'); at != std::string::npos && at >= host)
    shown.erase(host, at + 1 - host);
  return shown;
}

}  // namespace anyccl::release::store

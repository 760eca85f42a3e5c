#include "release/store/s3_lock.hpp"

#include <array>
#include <csignal>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/process.hpp"
#include "release/files/digest.hpp"

namespace anyccl::release::store {
namespace {

// The content that marks a lock as released, where the holder may not delete it.
constexpr const char* kFreeLock = "free\n";

// Processes with the same value see each other's pids. It is hashed because the bucket may be public.
std::string pid_namespace_id() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::error_code unknown;
  const std::string space = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  const std::optional<std::string> boot = base::read_file("/proc/sys/kernel/random/boot_id");
  if (unknown || !boot) return base::hex(base::random_token());
  return sha256_of(*boot + space + host.data()).substr(0, 16);
}

// A lock's content is the format's version, the pid namespace, the pid, a random token, and a count of its writes.
bool has_holder_ended(const std::string& content) {
  const Names fields = base::split(content, ' ');
  if (fields.size() != 5 || fields[0] != "1" || fields[1] != pid_namespace_id()) return false;
  const pid_t pid = base::parse_number<pid_t>(fields[2]).value_or(0);
  return pid > 0 && ((kill(pid, 0) != 0 && errno == ESRCH) || base::process_state(pid) == 'Z');
}

}  // namespace

S3Lock::S3Lock(S3Store& store, std::string name)
    : store_(store),
      name_(std::move(name)),
      holder_(base::concat("1 ", pid_namespace_id(), " ", getpid(), " ", base::hex(base::random_token()), " ")),
      timeout_(base::from_seconds(std::max(seconds_setting("ANYCCL_S3_LOCK_TIMEOUT", 60), 1.0))) {
  try {
    acquire();
  } catch (const UnreachableError& error) {
    if (error.status != 501) throw;
    store_.reporter().warn(store_.location() +
                           " has no conditional writes; pushes at the same moment are not kept apart");
  }
  if (!tag_.empty()) renewer_ = std::thread([this] { keep_renewing(); });
}

S3Lock::~S3Lock() {
  if (!renewer_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    is_released_ = true;
  }
  released_.notify_all();
  renewer_.join();
  try {
    renew_if_due();
    if (!is_lost_ && store_.remove({.name = name_, .version = tag_}) == Removal::denied)
      store_.prepare_text(name_, kFreeLock)->commit(true);
  } catch (const std::exception& error) {
    store_.reporter().warn(base::concat(name_, " is left in the bucket, until the next push: ", error.what()));
  }
}

bool S3Lock::write(const std::string& condition) try {
  tried_at_ = base::Clock::now();
  const HttpResponse response = store_.change(name_, "",
                                              {.method = "PUT",
                                               .headers = {condition, "Content-Type: text/plain"},
                                               .body = base::concat(holder_, ++writes_, "\n")});
  if (!response.is_success()) return false;
  tag_ = response.header("etag");
  renewed_at_ = tried_at_;
  return true;
} catch (const UnreachableError& error) {
  // That is the answer to If-Match for an object that has been deleted.
  if (error.status != 404 || !condition.starts_with("If-Match")) throw;
  return false;
}

// A write whose answer was lost is repeated, and then fails its condition although it has worked.
bool S3Lock::recognise(const HttpResponse& found) {
  if (!found.is_success() || !found.body.starts_with(holder_)) return false;
  tag_ = found.header("etag");
  renewed_at_ = tried_at_;
  return true;
}

void S3Lock::acquire() {
  using std::chrono::milliseconds;
  constexpr milliseconds kFirstPause(10);
  constexpr milliseconds kLongestPause(1000);
  std::string seen;
  base::Clock::time_point seen_since = base::Clock::now();
  for (milliseconds pause = kFirstPause; !write("If-None-Match: *"); pause = std::min(2 * pause, kLongestPause)) {
    const HttpResponse found = store_.ask_with_retries(name_, {});
    if (recognise(found)) return;
    const std::string tag = found.is_success() ? found.header("etag") : "";
    if (std::exchange(seen, tag) != tag) seen_since = base::Clock::now();
    const bool is_stale = base::Clock::now() - seen_since > timeout_;
    if (is_stale && tag.empty())
      throw UnreachableError(base::concat(store_.location(), name_, " exists, but reading it answered ", found.status));
    const bool is_free = found.body == kFreeLock;
    if (!tag.empty() && (is_free || is_stale || has_holder_ended(found.body)) && write("If-Match: " + tag)) {
      was_abandoned_ = !is_free;
      return;
    }
    if (pause == kFirstPause) store_.reporter().note("waiting for another push, which holds " + name_);
    std::this_thread::sleep_for(pause);
  }
}

void S3Lock::renew() {
  if (is_lost_) return;
  const base::Clock::time_point expiry = renewed_at_ + timeout_;
  is_lost_ = !write("If-Match: " + tag_) && !recognise(store_.ask_with_retries(name_, {}));
  // MinIO ignores the condition if the object is gone, so a late renewal works even if another has come and gone.
  has_lapsed_ = has_lapsed_ || base::Clock::now() > expiry;
}

void S3Lock::renew_if_due() {
  if (!tag_.empty() && base::Clock::now() - renewed_at_ > timeout_ / 2) renew();
}

void S3Lock::keep_renewing() {
  std::unique_lock lock(mutex_);
  while (!released_.wait_for(lock, timeout_ / 6, [&] { return is_released_; })) {
    try {
      renew();
    } catch (const std::runtime_error& error) {
      // The next renewal may work, and is_held() finds out whether it came in time.
      store_.reporter().note(error.what());
    }
  }
}

bool S3Lock::is_held() {
  const std::scoped_lock lock(mutex_);
  renew_if_due();
  return !is_lost_ && !has_lapsed_;
}

}  // namespace anyccl::release::store

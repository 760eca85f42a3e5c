#pragma once

#include <condition_variable>
#include <thread>

#include "base/clock.hpp"
#include "release/store/s3_store.hpp"

namespace anyccl::release::store {

// A lock in an S3 bucket, in the form of a lease.
//
// It is a small object that is created only if it is absent. A thread of the holder keeps rewriting it, each time on
// the condition that its ETag is still the holder's. A waiter that sees the same ETag for ANYCCL_S3_LOCK_TIMEOUT takes
// the holder for dead, and overwrites the object on the same condition, so only one waiter succeeds and no two clocks
// are ever compared. The object names its holder's process, so that a waiter on the same host need not wait that long.
class S3Lock : public StoreLock {
 public:
  S3Lock(S3Store& store, std::string name);
  ~S3Lock() override;

  bool is_held() override;
  // Returns whether the last holder ended without releasing the lock.
  bool was_abandoned() const { return was_abandoned_; }

 private:
  void acquire();
  bool write(const std::string& condition);
  bool recognise(const HttpResponse& found);
  void renew();
  void renew_if_due();
  void keep_renewing();

  S3Store& store_;
  std::string name_;
  std::string holder_;
  base::Clock::duration timeout_;
  bool was_abandoned_ = false;
  std::thread renewer_;

  std::mutex mutex_;
  std::condition_variable released_;
  bool is_released_ = false;
  bool is_lost_ = false;     // The object is no longer ours.
  bool has_lapsed_ = false;  // There was a time at which another could have taken it.
  uint64_t writes_ = 0;
  std::string tag_;  // It stays empty if the server has no conditional writes.
  base::Clock::time_point tried_at_;
  base::Clock::time_point renewed_at_;
};

}  // namespace anyccl::release::store

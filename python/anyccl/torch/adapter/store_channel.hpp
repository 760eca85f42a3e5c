// PyTorch's TCPStore as the channel between a communicator's hosts. It needs no GIL, so a program that keeps the GIL
// for long does not make its host seem silent.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "anyccl/channel.h"

namespace anyccl::adapter {

// It has a connection of its own, because the program's may be blocked in a wait. Only the ranks that report connect,
// and all communicators that are given this object's functions take turns on that connection.
class StoreChannel : public std::enable_shared_from_this<StoreChannel> {
 public:
  // After a failure it pauses for `first_pause` seconds, and then for twice as long each time, up to a minute.
  StoreChannel(std::string host, uint16_t port, int first_pause)
      : host_(std::move(host)), port_(port), first_pause_(first_pause), pause_(first_pause) {}

  // From now on every function fails without a word.
  void close() { closed_ = true; }

  // The result keeps this object alive until its `release` is called.
  anyccl_channel functions() {
    anyccl_channel channel{sizeof channel, "PyTorch's store", new Owner(shared_from_this()), {}, {}, {}, {}};
    channel.put = [](void* context, const char* key, const void* value, size_t bytes) {
      const auto* const first = static_cast<const uint8_t*>(value);
      return with_store(context, [&](c10d::Store& store) {
        store.set(key, std::vector(first, first + bytes));
        // The server does not answer a write, and the process may be about to exit.
        store.check({key});
      });
    };
    channel.get = [](void* context, const char* key, void (*take)(void*, const void*, size_t), void* taker) {
      return with_store(context, [&](c10d::Store& store) {
        // The store's own `get` waits for a missing key. This call changes nothing, and returns the expected value for
        // such a key. No message is as short as that value.
        const std::vector<uint8_t> missing = {0};
        const std::vector<uint8_t> value = store.compareSet(key, missing, missing);
        if (value != missing) take(taker, value.data(), value.size());
      });
    };
    channel.remove = [](void* context, const char* key) {
      return with_store(context, [&](c10d::Store& store) { store.deleteKey(key); });
    };
    channel.release = [](void* context) { delete static_cast<Owner*>(context); };
    return channel;
  }

 private:
  using Owner = std::shared_ptr<StoreChannel>;

  // PyTorch prints a long warning for each failure, so a broken store is left alone for a while.
  template <class Action>
  static int with_store(void* context, Action action) {
    StoreChannel& self = **static_cast<Owner*>(context);
    const std::lock_guard lock(self.mutex_);
    if (self.closed_ || std::chrono::steady_clock::now() < self.retry_at_) return 1;
    try {
      if (!self.store_) {
        c10d::TCPStoreOptions options;
        options.port = self.port_;
        options.waitWorkers = false;
        options.timeout = std::chrono::seconds(10);
        self.store_ = c10::make_intrusive<c10d::TCPStore>(self.host_, options);
      }
      action(*self.store_);
      self.pause_ = self.first_pause_;
      return 0;
    } catch (const std::exception&) {
      self.store_.reset();
      self.retry_at_ = std::chrono::steady_clock::now() + self.pause_;
      self.pause_ = std::min(2 * self.pause_, std::chrono::seconds(60));
      return 1;
    }
  }

  std::string host_;
  uint16_t port_;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  c10::intrusive_ptr<c10d::TCPStore> store_;
  std::chrono::steady_clock::time_point retry_at_;
  std::chrono::seconds first_pause_;
  std::chrono::seconds pause_;
};

}  // namespace anyccl::adapter

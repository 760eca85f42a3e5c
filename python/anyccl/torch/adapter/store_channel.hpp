// PyTorch's TCPStore as the channel between a communicator's hosts. It needs no GIL, so a program that keeps the GIL
// for long does not make its host seem silent.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "anyccl/channel.h"

namespace anyccl::adapter {

// It has a connection of its own, because the program's may be blocked in a wait. Only the ranks that report connect.
class StoreChannel : public std::enable_shared_from_this<StoreChannel> {
 public:
  StoreChannel(std::string host, uint16_t port) : host_(std::move(host)), port_(port) {}

  // From now on every function fails without a word.
  void close() { closed_ = true; }

  // The result keeps this object alive until its `release` is called.
  anyccl_channel functions() {
    anyccl_channel channel{sizeof channel, "PyTorch's store", new Context(shared_from_this()), {}, {}, {}, {}};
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
        if (!store.check({key})) return;
        const std::vector<uint8_t> value = store.get(key);
        take(taker, value.data(), value.size());
      });
    };
    channel.remove = [](void* context, const char* key) {
      return with_store(context, [&](c10d::Store& store) { store.deleteKey(key); });
    };
    channel.release = [](void* context) { delete static_cast<Context*>(context); };
    return channel;
  }

 private:
  struct Context {
    explicit Context(std::shared_ptr<StoreChannel> owner) : channel(std::move(owner)) {}

    std::shared_ptr<StoreChannel> channel;
    c10::intrusive_ptr<c10d::TCPStore> store;
    std::chrono::steady_clock::time_point retry_at;
  };

  // PyTorch prints a long warning for each failure, so a broken store is left alone for a while.
  template <class Action>
  static int with_store(void* context, Action action) {
    Context& own = *static_cast<Context*>(context);
    if (own.channel->closed_ || std::chrono::steady_clock::now() < own.retry_at) return 1;
    try {
      if (!own.store) {
        c10d::TCPStoreOptions options;
        options.port = own.channel->port_;
        options.waitWorkers = false;
        options.timeout = std::chrono::seconds(10);
        own.store = c10::make_intrusive<c10d::TCPStore>(own.channel->host_, options);
      }
      action(*own.store);
      return 0;
    } catch (const std::exception&) {
      own.store.reset();
      own.retry_at = std::chrono::steady_clock::now() + std::chrono::minutes(1);
      return 1;
    }
  }

  std::string host_;
  uint16_t port_;
  std::atomic<bool> closed_ = false;
};

}  // namespace anyccl::adapter

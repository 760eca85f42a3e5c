#pragma once

#include <memory>

#include "base/thread_object.hpp"

namespace anyccl::base {

// Lends a scope the object that this thread's previous scope has used, so that repeated calls allocate nothing. A plain
// thread_local would not do, because a signal handler or a hook may begin a second call while the first one waits. That
// second call gets an object of its own.
template <class Object>
class Reused {
 public:
  Reused() : object_(spare() ? std::move(spare()) : std::make_unique<Object>()) {}
  Reused(const Reused&) = delete;
  Reused& operator=(const Reused&) = delete;
  ~Reused() { spare() = std::move(object_); }

  Object& operator*() const { return *object_; }
  Object* operator->() const { return object_.get(); }

 private:
  static std::unique_ptr<Object>& spare() { return thread_object<std::unique_ptr<Object>, Reused>(); }

  std::unique_ptr<Object> object_;
};

}  // namespace anyccl::base

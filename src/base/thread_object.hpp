#pragma once

#include <pthread.h>

namespace anyccl::base {

// Returns this thread's object of the type. `Tag` tells several of one type apart.
//
// A thread_local object of the main thread is destroyed before the program's exit handlers run, and those may still
// call us. This one is destroyed only when a thread ends without ending the process.
template <class Object, class Tag = void>
Object& thread_object() {
  static constinit thread_local Object* object = nullptr;
  if (object == nullptr) [[unlikely]] {
    static const pthread_key_t kKey = [] {
      pthread_key_t key = 0;
      pthread_key_create(&key, [](void* own) {
        object = nullptr;
        delete static_cast<Object*>(own);
      });
      return key;
    }();
    object = new Object();
    pthread_setspecific(kKey, object);
  }
  return *object;
}

}  // namespace anyccl::base

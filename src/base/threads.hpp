#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

#include "base/scope_exit.hpp"

namespace anyccl::base {

// Whether start_background_thread() has started this thread.
inline thread_local bool is_background_thread = false;

// Starts a detached thread with all signals blocked, because signals are meant for the program's own threads. `name`
// may have at most 15 characters.
template <class Body>
void start_background_thread(const char* name, Body body) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const ScopeExit restore([&] { pthread_sigmask(SIG_SETMASK, &previous, nullptr); });
  std::thread([name, body = std::move(body)]() mutable {
    pthread_setname_np(pthread_self(), name);
    is_background_thread = true;
    body();
  }).detach();
}

}  // namespace anyccl::base

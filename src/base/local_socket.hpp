// Unix sockets in the abstract namespace: they have no file to leave behind, and no other host can reach them.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/fork.hpp"
#include "base/kept_descriptor.hpp"

namespace anyccl::base {

// A socket whose sends and receives never block. A forked child does not hold it open, so the other end notices when
// this process dies.
class LocalSocket {
 public:
  // Returns nothing if the name is taken.
  static std::optional<LocalSocket> listen(const std::string& name);
  // Returns nothing if nobody listens, or if the listener's queue is full.
  static std::optional<LocalSocket> connect(const std::string& name);
  std::optional<LocalSocket> accept() const;

  int fd() const { return socket_.get(); }
  ucred peer() const;

  // Sends one message, together with `fd` if that is a descriptor. It returns false if the other end is gone.
  bool send(const void* message, size_t bytes, int fd = -1) const;
  // Receives the next message and returns its length, or 0 if the other end is gone.
  size_t receive(void* message, size_t capacity) const;
  // Returns no descriptor if the other end is gone.
  Descriptor receive_descriptor() const;
  bool wait_readable(Clock::duration at_most) const;

 private:
  explicit LocalSocket(int fd) : socket_(above_standard_streams(fd)) {}
  static LocalSocket open();

  UninheritedDescriptor socket_;
};

}  // namespace anyccl::base

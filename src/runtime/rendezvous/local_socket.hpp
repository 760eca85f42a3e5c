// Unix sockets in the abstract namespace: they have no file to leave behind, and no other host can reach them.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/fork.hpp"

namespace anyccl::runtime {

// Never blocks. A forked child does not hold it open, so the other end notices when this process dies.
class LocalSocket {
 public:
  // Nothing if the name is taken.
  static std::optional<LocalSocket> listen(const std::string& name);
  // Nothing if nobody listens, or the queue is full.
  static std::optional<LocalSocket> connect(const std::string& name);
  std::optional<LocalSocket> accept() const;

  int fd() const { return socket_.get(); }
  ucred peer() const;

  // One message, with a descriptor if `fd` is one. False if the other end is gone.
  bool send(const void* message, size_t bytes, int fd = -1) const;
  // The length of the next message; 0 if the other end is gone.
  size_t receive(void* message, size_t capacity) const;
  base::Descriptor receive_descriptor() const;
  bool wait_readable(base::Clock::duration at_most) const;

 private:
  explicit LocalSocket(int fd) : socket_(base::Descriptor(fd)) {}
  static LocalSocket open();

  base::UninheritedDescriptor socket_;
};

}  // namespace anyccl::runtime

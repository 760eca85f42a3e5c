#include "base/local_socket.hpp"

#include <poll.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "base/error.hpp"

namespace anyccl::base {
namespace {

struct Address {
  explicit Address(const std::string& name)
      : length(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                      name.copy(unix_address.sun_path + 1, sizeof unix_address.sun_path - 1))) {}
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&unix_address); }

  sockaddr_un unix_address = {AF_UNIX, {}};
  socklen_t length;
};

struct SocketMessage {
  SocketMessage(void* data, size_t bytes, bool with_descriptor) : content{data, bytes} {
    header.msg_iov = &content;
    header.msg_iovlen = 1;
    if (with_descriptor) {
      header.msg_control = control.data();
      header.msg_controllen = control.size();
    }
  }

  iovec content;
  msghdr header = {};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
};

}  // namespace

LocalSocket LocalSocket::open() {
  const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) throw_errno("cannot create a local socket");
  return LocalSocket(fd);
}

std::optional<LocalSocket> LocalSocket::listen(const std::string& name) {
  LocalSocket listener = open();
  const Address address(name);
  if (bind(listener.fd(), address.get(), address.length) == 0 && ::listen(listener.fd(), SOMAXCONN) == 0)
    return listener;
  if (errno == EADDRINUSE) return std::nullopt;
  throw_errno("cannot listen on the local socket @", name);
}

std::optional<LocalSocket> LocalSocket::connect(const std::string& name) {
  LocalSocket connection = open();
  const Address address(name);
  if (::connect(connection.fd(), address.get(), address.length) == 0) return connection;
  if (errno == ECONNREFUSED || errno == EAGAIN) return std::nullopt;
  throw_errno("cannot connect to the local socket @", name);
}

std::optional<LocalSocket> LocalSocket::accept() const {
  const int fd = accept4(this->fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (fd >= 0) return LocalSocket(fd);
  if (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR) return std::nullopt;
  throw_errno("cannot accept a rank's connection");
}

ucred LocalSocket::peer() const {
  ucred credentials = {};
  socklen_t length = sizeof credentials;
  if (getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &credentials, &length) != 0) throw_errno("cannot identify a peer");
  return credentials;
}

bool LocalSocket::send(const void* message, size_t bytes, int fd) const {
  SocketMessage packet(const_cast<void*>(message), bytes, fd >= 0);
  if (cmsghdr* control = CMSG_FIRSTHDR(&packet.header)) {
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof fd);
    std::memcpy(CMSG_DATA(control), &fd, sizeof fd);
  }
  if (sendmsg(this->fd(), &packet.header, MSG_NOSIGNAL) >= 0) return true;
  if (errno == EPIPE || errno == ECONNRESET) return false;
  throw_errno("cannot send on a local socket");
}

size_t LocalSocket::receive(void* message, size_t capacity) const {
  const ssize_t length = recv(fd(), message, capacity, 0);
  return length > 0 ? static_cast<size_t>(length) : 0;
}

Descriptor LocalSocket::receive_descriptor() const {
  char filler = 0;
  SocketMessage packet(&filler, 1, true);
  const bool received = recvmsg(fd(), &packet.header, MSG_CMSG_CLOEXEC) > 0;
  const cmsghdr* control = received ? CMSG_FIRSTHDR(&packet.header) : nullptr;
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS || control->cmsg_len != CMSG_LEN(sizeof(int))) {
    if (received) throw std::runtime_error("cannot receive shared memory: too many open files (see `ulimit -n`)");
    return {};
  }
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(control), sizeof descriptor);
  Descriptor moved = above_standard_streams(descriptor);
  if (!moved) throw_errno("cannot receive shared memory");
  return moved;
}

bool LocalSocket::wait_readable(Clock::duration at_most) const {
  pollfd entry = {fd(), POLLIN, 0};
  return poll(&entry, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(at_most).count())) > 0;
}

}  // namespace anyccl::base

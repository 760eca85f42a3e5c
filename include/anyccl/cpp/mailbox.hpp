// Mailboxes. Include anyccl.hpp instead of this file.
#ifndef ANYCCL_CPP_MAILBOX_HPP_
#define ANYCCL_CPP_MAILBOX_HPP_

#include <memory>

#include "anyccl/cpp/communicator.hpp"

namespace anyccl {

// Owns a mailbox, which carries tagged messages between the CPU ranks of one host in the background. Any thread may use
// it. send() and recv() return a ticket at once, and their buffer is in use until wait() has been called with it.
class Mailbox {
 public:
  // Collective. The mailbox may outlive `comm`.
  explicit Mailbox(Communicator& comm) {
    anyccl_mailbox* mailbox = nullptr;
    check(anyccl_mailbox_create(comm.get(), &mailbox));
    mailbox_.reset(mailbox);
  }

  anyccl_mailbox* get() const noexcept { return mailbox_.get(); }

  anyccl_ticket send(Input in, int peer, int tag = 0) const {
    anyccl_ticket ticket = 0;
    check(anyccl_mailbox_send(get(), in.data, in.count, in.dtype, peer, tag, &ticket));
    return ticket;
  }
  anyccl_ticket recv(Output out, int peer, int tag = 0) const {
    anyccl_ticket ticket = 0;
    check(anyccl_mailbox_recv(get(), out.data, out.count, out.dtype, peer, tag, &ticket));
    return ticket;
  }
  // Returns whether wait() would return or throw at once.
  bool test(anyccl_ticket ticket) const {
    int done = 0;
    check(anyccl_mailbox_test(get(), ticket, &done));
    return done != 0;
  }
  // Blocks until the message has finished, and returns the rank at the other end. Call it once for each ticket.
  int wait(anyccl_ticket ticket) const {
    int peer = 0;
    check(anyccl_mailbox_wait(get(), ticket, &peer));
    return peer;
  }

  void abort() const { check(anyccl_mailbox_abort(get())); }
  void set_timeout(double seconds) const { check(anyccl_mailbox_set_timeout(get(), seconds)); }

 private:
  std::unique_ptr<anyccl_mailbox, detail::Releaser<anyccl_mailbox_destroy>> mailbox_;
};

}  // namespace anyccl

#endif

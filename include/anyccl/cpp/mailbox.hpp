// A part of anyccl.hpp.
#ifndef ANYCCL_CPP_MAILBOX_HPP_
#define ANYCCL_CPP_MAILBOX_HPP_

#include <memory>

#include "anyccl/cpp/communicator.hpp"

namespace anyccl {

// Tagged messages that finish in the background.
class Mailbox {
 public:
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
  bool test(anyccl_ticket ticket) const {
    int done = 0;
    check(anyccl_mailbox_test(get(), ticket, &done));
    return done != 0;
  }
  // Returns the rank at the other end.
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

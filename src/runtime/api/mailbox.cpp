#include "runtime/comm/mailbox.hpp"

#include "anyccl/requests.h"
#include "runtime/api/boundary.hpp"
#include "runtime/api/described_call.hpp"
#include "runtime/comm/backend_table.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/split.hpp"

using namespace anyccl::runtime;

struct anyccl_mailbox {  // NOLINT(readability-identifier-naming)
  explicit anyccl_mailbox(std::unique_ptr<Communicator> own)
      : communicator(std::move(own)),
        messages(std::make_shared<Mailbox>(dynamic_cast<HostBackend&>(communicator->backend()))) {}

  std::unique_ptr<Communicator> communicator;
  std::shared_ptr<Mailbox> messages;
};

namespace {

anyccl_mailbox& unwrap_mailbox(const char* function, anyccl_mailbox* mailbox) {
  non_null(function, "mailbox", mailbox)->communicator->check_not_inherited();
  return *mailbox;
}

void check_message(const anyccl_mailbox& mailbox, const Call& call) {
  Call with_peer = call;
  if (call.kind == ANYCCL_RECV && call.peer == ANYCCL_ANY_RANK) with_peer.peer = 0;
  check_call(with_peer, mailbox.communicator->rank(), mailbox.communicator->size());
}

anyccl_status post(const char* function, anyccl_mailbox* handle, const Call& call, int tag, anyccl_ticket* ticket) {
  return guarded([&] {
    anyccl_mailbox& mailbox = unwrap_mailbox(function, handle);
    non_null(function, "ticket", ticket);
    check_message(mailbox, call);
    *ticket = mailbox.messages->post_with_ticket(call, tag);
  });
}

}  // namespace

anyccl_status anyccl_mailbox_create(anyccl_comm* comm, anyccl_mailbox** out) {
  return guarded([&] {
    *non_null("mailbox_create", "out", out) = nullptr;
    Group::check_closed("mailbox_create");
    Communicator& parent = unwrap("mailbox_create", comm);
    const std::string_view backend = parent.backend().name();
    if (const BackendEntry* const entry = find_backend(backend); entry == nullptr || !entry->capabilities.has_mailboxes)
      fail(ANYCCL_UNSUPPORTED, "mailbox_create: mailboxes need the shm back end, but this communicator is on ",
           backend);
    *out = new anyccl_mailbox(split_communicator(parent, CallKind::mailbox_create, 0, 0));
  });
}

anyccl_status anyccl_mailbox_destroy(anyccl_mailbox* mailbox) {
  return guarded([&] {
    if (mailbox == nullptr || mailbox->communicator->inherited()) return;
    mailbox->messages->close();
    delete mailbox;
  });
}

anyccl_status anyccl_mailbox_abort(anyccl_mailbox* mailbox) {
  const anyccl_status usable = guarded([&] { unwrap_mailbox("mailbox_abort", mailbox); });
  return usable == ANYCCL_OK ? anyccl_comm_abort(mailbox->communicator.get()) : usable;
}

anyccl_status anyccl_mailbox_set_timeout(anyccl_mailbox* mailbox, double seconds) {
  const anyccl_status usable = guarded([&] { unwrap_mailbox("mailbox_set_timeout", mailbox); });
  return usable == ANYCCL_OK ? anyccl_comm_set_timeout(mailbox->communicator.get(), seconds) : usable;
}

anyccl_status anyccl_mailbox_send(anyccl_mailbox* mailbox, const void* in, size_t count, anyccl_dtype dtype, int peer,
                                  int tag, anyccl_ticket* ticket) {
  return post("mailbox_send", mailbox, {.kind = ANYCCL_SEND, .in = in, .count = count, .dtype = dtype, .peer = peer},
              tag, ticket);
}

anyccl_status anyccl_mailbox_recv(anyccl_mailbox* mailbox, void* out, size_t count, anyccl_dtype dtype, int peer,
                                  int tag, anyccl_ticket* ticket) {
  return post("mailbox_recv", mailbox, {.kind = ANYCCL_RECV, .out = out, .count = count, .dtype = dtype, .peer = peer},
              tag, ticket);
}

anyccl_status anyccl_mailbox_post(anyccl_mailbox* mailbox, const anyccl_call* call, int tag, anyccl_request** out) {
  return guarded([&] {
    *non_null("mailbox_post", "out", out) = nullptr;
    const anyccl_mailbox& unwrapped = unwrap_mailbox("mailbox_post", mailbox);
    const Call message = call_from(upgrade_call("mailbox_post", call));
    if (!is_point_to_point(message.kind))
      fail(ANYCCL_INVALID_ARGUMENT, "mailbox_post: ", message.name(), " is neither a send nor a receive");
    check_message(unwrapped, message);
    auto handle = std::make_unique<anyccl_request>();
    handle->queue = unwrapped.messages;
    handle->request = unwrapped.messages->post(message, tag);
    *out = handle.release();
  });
}

anyccl_status anyccl_mailbox_test(anyccl_mailbox* mailbox, anyccl_ticket ticket, int* done) {
  return guarded([&] {
    non_null("mailbox_test", "done", done);
    *done = unwrap_mailbox("mailbox_test", mailbox).messages->test(ticket) ? 1 : 0;
  });
}

anyccl_status anyccl_mailbox_wait(anyccl_mailbox* mailbox, anyccl_ticket ticket, int* peer) {
  return guarded([&] {
    const int other_end = unwrap_mailbox("mailbox_wait", mailbox).messages->wait(ticket);
    if (peer != nullptr) *peer = other_end;
  });
}

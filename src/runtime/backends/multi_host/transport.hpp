// What the ranks of one communicator need from a network library: messages, and notices of faults.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::multi_host {

// Messages with different tags never match each other.
enum class Tag {
  own_memory,  // A collective's messages that lie in anyccl's own memory at both ends.
  collective,  // Its other messages.
  transfer,    // The messages of sends and receives.
  count,
};

// A message that is under way.
struct Request {
  uint64_t handle;
  int peer;
  bool sends;
  size_t bytes;
};

class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual const char* backend_name() const = 0;
  virtual std::string library_name() const = 0;
  // Tells the transport which node group this rank is in.
  virtual void serve(const std::shared_ptr<NodeGroup>& /*node*/) {}

  // A message holds at most INT_MAX bytes.
  virtual Request send(const void* data, size_t bytes, int peer, Tag tag) = 0;
  virtual Request receive(void* data, size_t capacity, int peer, Tag tag) = 0;
  virtual bool is_done(Request& request) = 0;
  // Whether data moves only while is_done() is being called. Otherwise the library has threads of its own.
  virtual bool needs_polling() const { return false; }

  // This is called on each rank that has a fault, whether or not it sends it.
  virtual void note_fault(const Failure& /*fault*/) {}
  virtual void send_fault(const Failure& fault, const std::vector<int>& peers) = 0;
  // The fault that another rank has sent, if any has.
  virtual std::optional<Failure> poll_fault() = 0;

  // Ends the messages of a call that has failed, as far as it can. `memory` is all of anyccl's own that they use.
  // Returns the peers that may yet be sent data from the caller's buffers.
  virtual std::vector<int> take_back(std::vector<Request> requests, bool use_callers_memory,
                                     const std::shared_ptr<const void>& memory) = 0;
  // Whether a message of this size may be read from its sender's buffer even after take_back().
  virtual bool may_read_late(size_t /*bytes*/) const { return false; }

  // These are for a signal handler, which may have interrupted this thread inside the library.
  virtual bool is_reentered() const { return false; }
  virtual void check_not_reentered() const {}

  // A transport for some of the ranks is made in two steps, between which they exchange their contexts.
  struct Child {
    int context = 0;
    // `ranks` are the new transport's, and `contexts` has an entry for each rank of the parent.
    std::function<std::shared_ptr<Transport>(const std::vector<int>& ranks, const std::vector<int>& contexts)> connect;
  };
  virtual bool can_split() const { return false; }
  virtual Child begin_split() { return {}; }
};

}  // namespace anyccl::runtime::multi_host

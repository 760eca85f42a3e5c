#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/backends/mpi/duplicate.hpp"

namespace anyccl::runtime::mpi {

// Sends and receives messages of any length for anyccl's background threads, and never blocks. The program may finalise
// MPI or exit while such a thread is running, and from then on both functions throw. Any thread may call them, but only
// one at a time may receive with a given tag.
class Endpoint {
 public:
  // Whether background threads may call MPI beside the program's own.
  static bool is_possible(const Module& module);

  // `contexts` has the context of each rank of the duplicate.
  Endpoint(std::shared_ptr<Context> context, std::vector<int> contexts);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  struct Message {
    int peer;
    std::string bytes;
  };
  void send(Tag tag, Message message);
  // Returns a message that has arrived. Those of one peer come in the order in which it has sent them.
  std::optional<Message> receive(Tag tag);

 private:
  struct Transfer {
    Tag tag;
    Message message;
    Handle request{};
  };

  const Module& usable_module() const;
  bool is_done(Transfer& transfer) const;

  std::shared_ptr<Context> context_;
  std::vector<int> contexts_;
  // The ModuleLock guards these. MPI points into their elements, which therefore must not move.
  std::list<Transfer> sends_;
  std::list<Transfer> receives_;
};

}  // namespace anyccl::runtime::mpi

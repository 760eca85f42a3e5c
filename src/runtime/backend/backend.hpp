#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/core/signature.hpp"
#include "runtime/gpu/device.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// Memory from anyccl_alloc. It may outlive the back end that made it.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual void* data() const = 0;
};

// One way to run collectives. Every back end is either a HostBackend, whose calls the calling thread carries out, or a
// QueuedBackend, whose calls are queued on a stream.
//
// A back end only moves data. The communicator checks each call of the user's and puts it on record, so a back end can
// run steps on another back end without their counting as calls.
class Backend {
 public:
  explicit Backend(std::shared_ptr<NodeGroup> node) : node_(std::move(node)) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  NodeGroup& node() const { return *node_; }
  const std::shared_ptr<NodeGroup>& shared_node() const { return node_; }

  virtual const char* name() const = 0;
  virtual std::string description() const = 0;
  virtual Device& device() const = 0;

  // Runs `step` to its end, as a part of the set-up call that `whole` describes.
  virtual void run_step(const Call& step, const Signature& whole) = 0;
  // Waits under the deadline for what is queued on the stream, and throws the communicator's fault if it has one.
  virtual void wait(void* stream) = 0;

  virtual std::unique_ptr<Buffer> allocate(size_t bytes) = 0;

  struct Split {
    std::shared_ptr<NodeGroup> node;  // This is null on a rank with no colour, which takes part but gets no back end.
    int color;
    std::vector<int> ranks;  // The ranks of this communicator that form the new one, in their new order.
    Signature signature;
  };
  // Makes the back end of a communicator that is split from this one. All ranks must call it.
  virtual std::unique_ptr<Backend> split(const Split& request) = 0;

 private:
  std::shared_ptr<NodeGroup> node_;
};

// Passes on the ownership of a back end as that of its subclass. It throws std::bad_cast if the back end is another.
template <class Subclass>
std::unique_ptr<Subclass> checked_cast(std::unique_ptr<Backend> backend) {
  auto& subclass = dynamic_cast<Subclass&>(*backend);
  std::ignore = backend.release();
  return std::unique_ptr<Subclass>(&subclass);
}

// All-gathers a few bytes of host memory through the back end, as a step of the set-up call that `whole` describes.
void exchange_bytes(Backend& backend, const Signature& whole, const void* mine, void* all, size_t bytes_per_rank);

}  // namespace anyccl::runtime

// The native halves of anyccl.Communicator and anyccl.Mailbox. The Python classes add the names, the defaults and the
// documentation.
#pragma once

#include <map>
#include <vector>

#include "python/array.hpp"
#include "python/faults.hpp"
#include "python/interpreter.hpp"

namespace anyccl::python {

struct CommunicatorWithStreams : Communicator {
  explicit CommunicatorWithStreams(Communicator comm) : Communicator(std::move(comm)) {}
  std::vector<Stream> streams;
};

struct NativeGraph {
  std::shared_ptr<Graph> graph;
};

// A stream may be given as a handle, as a framework's stream object, or as None for the framework's current stream.
class NativeCommunicator : public Closable<CommunicatorWithStreams> {
 public:
  using Counts = std::vector<size_t>;

  explicit NativeCommunicator(Communicator comm);

  // Hands the faults of queued calls to `watch`, which is an anyccl._faults.FaultWatch.
  void watch_faults(nb::handle watch, const char* policy) { faults_ = FaultRelay::start(use()->get(), watch, policy); }
  // Call this when the thread is about to queue work on the GPU.
  void note_use() const {
    if (faults_ != nullptr) faults_->note_use();
  }
  const FaultRelay* fault_relay() const { return faults_; }

  // Runs any call with even counts. A buffer that this rank does not use is None.
  void run(int collective, nb::handle in, nb::handle out, nb::handle op, int root_or_peer, nb::handle stream) const;
  // Counts and offsets are in the arrays' own elements. What the collective does not take is ignored.
  void run_uneven(int collective, nb::handle in, Counts send_counts, Counts send_offsets, nb::handle out,
                  Counts recv_counts, Counts recv_offsets, nb::handle op, nb::handle stream) const;
  void all_reduce_rms_norm(nb::handle in, nb::handle residual, nb::handle weight, nb::handle out, float epsilon,
                           nb::handle stream) const;
  // `out` may be None.
  void all_reduce_rms_norm_fp8(nb::handle in, nb::handle residual, nb::handle weight, nb::handle out,
                               nb::handle quantized, nb::handle scales, bool per_row, float epsilon,
                               nb::handle stream) const;
  nb::bytes tune(size_t max_bytes) const;

  void wait(nb::handle stream) const;
  void copy(nb::handle to, nb::handle from, nb::handle stream) const;
  void set_registered(nb::handle object, bool registered) const;
  nb::ndarray<nb::array_api> allocate(const Counts& shape, uint8_t dlpack_code, uint8_t bits) const;
  uintptr_t create_stream() const;
  NativeGraph capture(nb::handle stream, const nb::callable& calls) const;

  // `array` may be None.
  void* stream_for(nb::handle array, nb::handle stream) const;

 private:
  ArrayDevice device_;
  FaultRelay* faults_ = nullptr;
  // The frameworks that have been asked for the stream of a call. wait() has no array to tell it whom to ask.
  mutable std::vector<const dlpack::ExchangeApi*> stream_sources_;
};

// The arrays of a group's calls are kept alive until the outermost group ends.
void start_group();
void end_group(bool cancelled);

class NativeMailbox {
 public:
  explicit NativeMailbox(const NativeCommunicator& comm);
  NativeMailbox(const NativeMailbox&) = delete;
  NativeMailbox& operator=(const NativeMailbox&) = delete;

  anyccl_ticket post(bool sends, nb::handle array, int peer, int tag);
  int wait(anyccl_ticket ticket);
  void close() { mailbox_.close(); }
  std::shared_ptr<Mailbox> use() const { return mailbox_.use(); }

 private:
  std::map<anyccl_ticket, Operand> in_use_;  // It is declared first, so that it outlives the mailbox.
  Closable<Mailbox> mailbox_;
};

anyccl_op op_named(const char* function, nb::handle name);

}  // namespace anyccl::python

// Driving all ranks of a communicator from one thread. Include anyccl.hpp instead of this file.
#ifndef ANYCCL_CPP_LOCAL_RANKS_HPP_
#define ANYCCL_CPP_LOCAL_RANKS_HPP_

#include <vector>

#include "anyccl/cpp/communicator.hpp"

namespace anyccl {

// Owns all ranks of a communicator, for one thread to drive. Each collective runs on all ranks as one group. Its lists
// have one entry for each rank, but `streams` may be empty for the default streams. For the calls that this class
// lacks, use the single ranks inside anyccl::group.
class LocalRanks {
 public:
  using Inputs = std::vector<Input>;
  using Outputs = std::vector<Output>;
  using Streams = std::vector<void*>;

  explicit LocalRanks(int size, const anyccl_options& options = Options()) { create(options, size, nullptr); }
  explicit LocalRanks(const std::vector<const char*>& devices, const anyccl_options& options = Options()) {
    create(options, static_cast<int>(devices.size()), devices.data());
  }

  int size() const noexcept { return static_cast<int>(ranks_.size()); }
  Communicator& operator[](int rank) { return ranks_.at(static_cast<size_t>(rank)); }
  auto begin() noexcept { return ranks_.begin(); }
  auto end() noexcept { return ranks_.end(); }

  void all_reduce(const Inputs& in, const Outputs& out, anyccl_op op = ANYCCL_SUM, const Streams& streams = {}) {
    each(&Communicator::all_reduce, in, out, streams, op);
  }
  void reduce(const Inputs& in, const Outputs& out, anyccl_op op, int root, const Streams& streams = {}) {
    each(&Communicator::reduce, in, out, streams, op, root);
  }
  void reduce_scatter(const Inputs& in, const Outputs& out, anyccl_op op = ANYCCL_SUM, const Streams& streams = {}) {
    each(&Communicator::reduce_scatter, in, out, streams, op);
  }
  void broadcast(const Inputs& in, const Outputs& out, int root, const Streams& streams = {}) {
    each(&Communicator::broadcast, in, out, streams, root);
  }
  void all_gather(const Inputs& in, const Outputs& out, const Streams& streams = {}) {
    each(&Communicator::all_gather, in, out, streams);
  }
  void gather(const Inputs& in, const Outputs& out, int root, const Streams& streams = {}) {
    each(&Communicator::gather, in, out, streams, root);
  }
  void scatter(const Inputs& in, const Outputs& out, int root, const Streams& streams = {}) {
    each(&Communicator::scatter, in, out, streams, root);
  }
  void all_to_all(const Inputs& in, const Outputs& out, const Streams& streams = {}) {
    each(&Communicator::all_to_all, in, out, streams);
  }
  void barrier(const Streams& streams = {}) {
    group([&] {
      for (size_t i = 0; i < ranks_.size(); ++i) ranks_[i].barrier(stream_of(streams, i));
    });
  }
  void wait(const Streams& streams = {}) {
    for (size_t i = 0; i < ranks_.size(); ++i) ranks_[i].wait(stream_of(streams, i));
  }

  // Creates a symmetric heap, and returns each rank's part of it.
  std::vector<SymmetricHeap> heaps(size_t bytes, const anyccl_heap_options& options = HeapOptions()) {
    std::vector<anyccl_comm*> comms(ranks_.size());
    for (size_t i = 0; i < ranks_.size(); ++i) comms[i] = ranks_[i].get();
    std::vector<anyccl_heap*> handles(ranks_.size());
    std::vector<SymmetricHeap> made;
    made.reserve(handles.size());
    check(anyccl_heap_create_all(comms.data(), size(), bytes, &options, handles.data()));
    for (anyccl_heap* handle : handles) made.emplace_back(handle);
    return made;
  }

 private:
  void create(const anyccl_options& options, int size, const char* const* devices) {
    std::vector<anyccl_comm*> comms(size > 0 ? static_cast<size_t>(size) : 0);
    ranks_.reserve(comms.size());
    check(anyccl_comm_create_all(&options, size, devices, comms.data()));
    for (anyccl_comm* comm : comms) ranks_.emplace_back(comm);
  }

  void* stream_of(const Streams& streams, size_t rank) const {
    detail::expect(streams.empty() || streams.size() == ranks_.size(), "LocalRanks",
                   "`streams` needs an entry for each rank");
    return streams.empty() ? nullptr : streams[rank];
  }

  template <class... Extra>
  void each(std::type_identity_t<void (Communicator::*)(Input, Output, Extra..., void*)> call, const Inputs& in,
            const Outputs& out, const Streams& streams, Extra... extra) {
    detail::expect(in.size() == ranks_.size() && out.size() == ranks_.size(), "LocalRanks",
                   "`in` and `out` need an entry for each rank");
    group([&] {
      for (size_t i = 0; i < ranks_.size(); ++i) (ranks_[i].*call)(in[i], out[i], extra..., stream_of(streams, i));
    });
  }

  std::vector<Communicator> ranks_;
};

}  // namespace anyccl

#endif

// anyccl for C++20: RAII, spans and exceptions over the C API, whose header has each call's contract.
#ifndef ANYCCL_ANYCCL_HPP_
#define ANYCCL_ANYCCL_HPP_

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "anyccl/anyccl.h"

namespace anyccl {

class Error : public std::runtime_error {
 public:
  Error(anyccl_status status, const std::string& message, std::vector<int> ranks = {})
      : std::runtime_error(message), status_(status), ranks_(std::move(ranks)) {}

  anyccl_status status() const noexcept { return status_; }
  // The ranks that are to blame, if any.
  const std::vector<int>& ranks() const noexcept { return ranks_; }

 private:
  anyccl_status status_;
  std::vector<int> ranks_;
};

inline void check(anyccl_status status) {
  if (status == ANYCCL_OK) [[likely]] {
    return;
  }
  std::vector<int> ranks(static_cast<size_t>(anyccl_last_error_ranks(nullptr, 0)));
  anyccl_last_error_ranks(ranks.data(), static_cast<int>(ranks.size()));
  throw Error(status, anyccl_last_error(), std::move(ranks));
}

// Storage for the types that C++20 lacks. Specialise DtypeOf to use your own, such as __half.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};
enum class Float8E4M3 : uint8_t {};
enum class Float8E5M2 : uint8_t {};

template <anyccl_dtype Dtype>
using DtypeConstant = std::integral_constant<anyccl_dtype, Dtype>;

// clang-format off
template <class T> struct DtypeOf {};
template <> struct DtypeOf<signed char> : DtypeConstant<ANYCCL_I8> {};
template <> struct DtypeOf<unsigned char> : DtypeConstant<ANYCCL_U8> {};
template <> struct DtypeOf<char> : DtypeConstant<std::is_signed_v<char> ? ANYCCL_I8 : ANYCCL_U8> {};
template <> struct DtypeOf<std::byte> : DtypeConstant<ANYCCL_U8> {};
template <> struct DtypeOf<int> : DtypeConstant<ANYCCL_I32> {};
template <> struct DtypeOf<unsigned> : DtypeConstant<ANYCCL_U32> {};
template <> struct DtypeOf<long> : DtypeConstant<sizeof(long) == 8 ? ANYCCL_I64 : ANYCCL_I32> {};
template <> struct DtypeOf<unsigned long> : DtypeConstant<sizeof(long) == 8 ? ANYCCL_U64 : ANYCCL_U32> {};
template <> struct DtypeOf<long long> : DtypeConstant<ANYCCL_I64> {};
template <> struct DtypeOf<unsigned long long> : DtypeConstant<ANYCCL_U64> {};
template <> struct DtypeOf<Float16> : DtypeConstant<ANYCCL_F16> {};
template <> struct DtypeOf<float> : DtypeConstant<ANYCCL_F32> {};
template <> struct DtypeOf<double> : DtypeConstant<ANYCCL_F64> {};
template <> struct DtypeOf<BFloat16> : DtypeConstant<ANYCCL_BF16> {};
template <> struct DtypeOf<Float8E4M3> : DtypeConstant<ANYCCL_F8E4M3> {};
template <> struct DtypeOf<Float8E5M2> : DtypeConstant<ANYCCL_F8E5M2> {};
// clang-format on

// A span whose element type is known at run time. Vectors, arrays, spans and Buffers convert to it. The default is
// empty, for a buffer that this rank does not use.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  size_t count = 0;
  anyccl_dtype dtype = ANYCCL_U8;

  BasicView() = default;
  BasicView(Void* first, size_t elements, anyccl_dtype type) : data(first), count(elements), dtype(type) {}

  // A temporary container would be gone before a queued call ran.
  template <std::ranges::contiguous_range Range, anyccl_dtype Dtype = DtypeOf<std::ranges::range_value_t<Range>>::value>
    requires std::ranges::borrowed_range<Range> &&
                 std::convertible_to<decltype(std::ranges::data(std::declval<Range&>())), Void*>
  BasicView(Range&& range) : data(std::ranges::data(range)), count(std::ranges::size(range)), dtype(Dtype) {}

  template <class Other>
    requires std::convertible_to<Other*, Void*>
  BasicView(const BasicView<Other>& other) : data(other.data), count(other.count), dtype(other.dtype) {}
};
using Input = BasicView<const void>;
using Output = BasicView<void>;

namespace detail {

template <auto Release>
struct Releaser {
  template <class T>
  void operator()(T* handle) const noexcept {
    Release(handle);
  }
};

inline void expect(bool condition, const char* function, const char* requirement) {
  if (!condition) throw Error(ANYCCL_INVALID_ARGUMENT, std::string(function) + ": " + requirement);
}

// The count and type of a collective with even counts, once the buffers that this rank uses are seen to agree.
inline std::pair<size_t, anyccl_dtype> measure(anyccl_collective kind, Input in, Output out, int ranks, bool is_root) {
  const bool uses_in = is_root || (kind != ANYCCL_BROADCAST && kind != ANYCCL_SCATTER);
  const bool uses_out = is_root || (kind != ANYCCL_REDUCE && kind != ANYCCL_GATHER);
  const bool wide_in = kind == ANYCCL_REDUCE_SCATTER || kind == ANYCCL_SCATTER || kind == ANYCCL_ALL_TO_ALL;
  const bool wide_out = kind == ANYCCL_ALL_GATHER || kind == ANYCCL_GATHER || kind == ANYCCL_ALL_TO_ALL;
  const size_t in_blocks = wide_in ? static_cast<size_t>(ranks) : 1;
  const size_t out_blocks = wide_out ? static_cast<size_t>(ranks) : 1;
  const size_t count = uses_in ? in.count / in_blocks : out.count / out_blocks;
  if ((uses_in && in.count != count * in_blocks) || (uses_out && out.count != count * out_blocks)) [[unlikely]] {
    throw Error(ANYCCL_INVALID_ARGUMENT,
                std::string(anyccl_collective_name(kind)) + ": `in` has " + std::to_string(in.count) +
                    " elements and `out` has " + std::to_string(out.count) + ", but they must hold " +
                    std::to_string(in_blocks) + " and " + std::to_string(out_blocks) + " equal blocks");
  }
  if (uses_in && uses_out && in.dtype != out.dtype)
    expect(false, anyccl_collective_name(kind), "`in` and `out` differ in type");
  return {count, uses_in ? in.dtype : out.dtype};
}

// Whether there is a count for each rank, and the parts fit in `capacity` elements.
inline bool parts_fit(std::span<const size_t> counts, std::span<const size_t> offsets, size_t capacity, int ranks) {
  if (counts.size() != static_cast<size_t>(ranks) || (!offsets.empty() && offsets.size() != counts.size()))
    return false;
  size_t packed = 0;
  for (size_t i = 0; i < counts.size(); packed += counts[i++]) {
    const size_t offset = offsets.empty() ? packed : offsets[i];
    if (counts[i] != 0 && (offset > capacity || counts[i] > capacity - offset)) return false;
  }
  return true;
}

inline const size_t* or_null(std::span<const size_t> values) { return values.empty() ? nullptr : values.data(); }

}  // namespace detail

// anyccl_options with its size filled in.
struct Options : anyccl_options {
  Options() : anyccl_options{} { struct_size = sizeof(anyccl_options); }
};

inline bool available(const char* backend) noexcept { return anyccl_backend_available(backend) != 0; }
inline bool available(const char* backend, anyccl_collective collective, anyccl_dtype dtype = ANYCCL_F32,
                      anyccl_op op = ANYCCL_SUM) noexcept {
  return anyccl_collective_available(backend, collective, dtype, op) != 0;
}

inline std::string unique_id() {
  std::string id(ANYCCL_ID_BYTES - 1, '\0');
  check(anyccl_unique_id(id.data()));
  return id;
}

inline std::string host_id() {
  std::string id(ANYCCL_ID_BYTES, '\0');
  check(anyccl_host_id(id.data()));
  return id.erase(id.find('\0'));
}

// Memory from anyccl_alloc, uninitialised. The host must not dereference a GPU's.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(anyccl_comm* comm, size_t count) : count_(count) {
    detail::expect(count <= SIZE_MAX / sizeof(T), "alloc", "the size overflows");
    void* memory = nullptr;
    check(anyccl_alloc(comm, count * sizeof(T), &memory));
    data_.reset(static_cast<T*>(memory));
  }

  size_t size() const noexcept { return data_ ? count_ : 0; }
  T* data() const noexcept { return data_.get(); }
  T* begin() const noexcept { return data(); }
  T* end() const noexcept { return data() + size(); }
  T& operator[](size_t index) const noexcept { return data()[index]; }

 private:
  std::unique_ptr<T, detail::Releaser<anyccl_free>> data_;
  size_t count_ = 0;
};

// Converts to the void* that calls take. It must not outlive its communicator.
class Stream {
 public:
  explicit Stream(anyccl_comm* comm) : stream_(nullptr, Destroyer{comm}) {
    void* stream = nullptr;
    check(anyccl_stream_create(comm, &stream));
    stream_.reset(stream);
  }
  operator void*() const noexcept { return stream_.get(); }

 private:
  struct Destroyer {
    anyccl_comm* comm;
    void operator()(void* stream) const noexcept { anyccl_stream_destroy(comm, stream); }
  };
  std::unique_ptr<void, Destroyer> stream_;
};

class Graph {
 public:
  explicit Graph(anyccl_graph* graph) : graph_(graph) {}
  void launch(void* stream) const { check(anyccl_graph_launch(graph_.get(), stream)); }

 private:
  std::unique_ptr<anyccl_graph, detail::Releaser<anyccl_graph_destroy>> graph_;
};

// Runs the calls that `calls` makes as one group. If it throws, none of them runs.
template <std::invocable Calls>
void group(Calls&& calls) {
  check(anyccl_group_start());
  try {
    std::forward<Calls>(calls)();
  } catch (...) {
    anyccl_group_cancel();
    throw;
  }
  check(anyccl_group_end());
}

// Counts come from the sizes of the views.
class Communicator {
 public:
  explicit Communicator(const anyccl_options& options = Options()) {
    anyccl_comm* comm = nullptr;
    check(anyccl_comm_create(&options, &comm));
    comm_.reset(comm);
  }
  // Takes ownership.
  explicit Communicator(anyccl_comm* comm) noexcept : comm_(comm) {}

  anyccl_comm* get() const noexcept { return comm_.get(); }
  int rank() const noexcept { return anyccl_comm_rank(get()); }
  int size() const noexcept { return anyccl_comm_size(get()); }
  const char* backend() const noexcept { return anyccl_comm_backend(get()); }
  const char* device() const noexcept { return anyccl_comm_device(get()); }
  const char* description() const noexcept { return anyccl_comm_description(get()); }

  // Nothing for ANYCCL_NO_COLOR.
  std::optional<Communicator> split(int color, int key = 0) {
    anyccl_comm* child = nullptr;
    check(anyccl_comm_split(get(), color, key, &child));
    return child != nullptr ? std::optional(Communicator(child)) : std::nullopt;
  }
  Communicator shrink(std::span<const int> excluded = {}) {
    anyccl_comm* survivors = nullptr;
    check(anyccl_comm_shrink(get(), excluded.data(), static_cast<int>(excluded.size()), &survivors));
    return Communicator(survivors);
  }
  void abort() const { check(anyccl_comm_abort(get())); }
  void set_timeout(double seconds) const { check(anyccl_comm_set_timeout(get(), seconds)); }
  // Returns the report.
  std::string tune(size_t max_bytes = 0) {
    const char* report = nullptr;
    check(anyccl_comm_tune(get(), max_bytes, &report));
    return report;
  }

  void all_reduce(Input in, Output out, anyccl_op op = ANYCCL_SUM, void* stream = nullptr) {
    const auto [count, dtype] = measure(ANYCCL_ALL_REDUCE, in, out);
    check(anyccl_all_reduce(get(), in.data, out.data, count, dtype, op, stream));
  }
  void all_reduce(Output data, anyccl_op op = ANYCCL_SUM, void* stream = nullptr) {
    all_reduce(data, data, op, stream);
  }

  // The rows are as long as `weight`.
  void all_reduce_rms_norm(Input in, Output residual, Input weight, Output out, float epsilon, void* stream = nullptr) {
    const size_t rows = weight.count != 0 ? in.count / weight.count : 0;
    detail::expect(in.count == rows * weight.count && residual.count == in.count && out.count == in.count,
                   "all_reduce_rms_norm",
                   "`in`, `residual` and `out` must hold the same rows, each as long as `weight`");
    detail::expect(residual.dtype == in.dtype && weight.dtype == in.dtype && out.dtype == in.dtype,
                   "all_reduce_rms_norm", "the buffers differ in type");
    check(anyccl_all_reduce_rms_norm(get(), in.data, residual.data, weight.data, out.data, rows, weight.count, epsilon,
                                     in.dtype, stream));
  }

  void reduce(Input in, Output out, anyccl_op op, int root, void* stream = nullptr) {
    const auto [count, dtype] = measure(ANYCCL_REDUCE, in, out, root);
    check(anyccl_reduce(get(), in.data, out.data, count, dtype, op, root, stream));
  }

  void reduce_scatter(Input in, Output out, anyccl_op op = ANYCCL_SUM, void* stream = nullptr) {
    const auto [count, dtype] = measure(ANYCCL_REDUCE_SCATTER, in, out);
    check(anyccl_reduce_scatter(get(), in.data, out.data, count, dtype, op, stream));
  }

  void broadcast(Input in, Output out, int root, void* stream = nullptr) {
    const auto [count, dtype] = measure(ANYCCL_BROADCAST, in, out, root);
    check(anyccl_broadcast(get(), in.data, out.data, count, dtype, root, stream));
  }
  void broadcast(Output data, int root, void* stream = nullptr) { broadcast(data, data, root, stream); }

  void all_gather(Input in, Output out, void* stream = nullptr) {
    const auto [count, dtype] = measure(ANYCCL_ALL_GATHER, in, out);
    check(anyccl_all_gather(get(), in.data, out.data, count, dtype, stream));
  }

  // Empty offsets: back to back.
  void all_gather_v(Input in, Output out, std::span<const size_t> counts, std::span<const size_t> offsets = {},
                    void* stream = nullptr) {
    detail::expect(in.dtype == out.dtype, "all_gather_v", "`in` and `out` differ in type");
    detail::expect(
        detail::parts_fit(counts, offsets, out.count, size()) && counts[static_cast<size_t>(rank())] == in.count,
        "all_gather_v", "`counts` and `offsets` need an entry for each rank, and must fit the buffers");
    check(anyccl_all_gather_v(get(), in.data, out.data, counts.data(), detail::or_null(offsets), in.dtype, stream));
  }

  void gather(Input in, Output out, int root, void* stream = nullptr) {
    const auto [count, dtype] = measure(ANYCCL_GATHER, in, out, root);
    check(anyccl_gather(get(), in.data, out.data, count, dtype, root, stream));
  }

  void scatter(Input in, Output out, int root, void* stream = nullptr) {
    const auto [count, dtype] = measure(ANYCCL_SCATTER, in, out, root);
    check(anyccl_scatter(get(), in.data, out.data, count, dtype, root, stream));
  }

  void all_to_all(Input in, Output out, void* stream = nullptr) {
    const auto [count, dtype] = measure(ANYCCL_ALL_TO_ALL, in, out);
    check(anyccl_all_to_all(get(), in.data, out.data, count, dtype, stream));
  }

  void all_to_all_v(Input in, std::span<const size_t> send_counts, std::span<const size_t> send_offsets, Output out,
                    std::span<const size_t> recv_counts, std::span<const size_t> recv_offsets, void* stream = nullptr) {
    detail::expect(in.dtype == out.dtype, "all_to_all_v", "`in` and `out` differ in type");
    detail::expect(detail::parts_fit(send_counts, send_offsets, in.count, size()) &&
                       detail::parts_fit(recv_counts, recv_offsets, out.count, size()),
                   "all_to_all_v", "counts and offsets need an entry for each rank, and must fit the buffers");
    check(anyccl_all_to_all_v(get(), in.data, send_counts.data(), detail::or_null(send_offsets), out.data,
                              recv_counts.data(), detail::or_null(recv_offsets), in.dtype, stream));
  }

  void barrier(void* stream = nullptr) { check(anyccl_barrier(get(), stream)); }
  void send(Input in, int peer, void* stream = nullptr) {
    check(anyccl_send(get(), in.data, in.count, in.dtype, peer, stream));
  }
  void recv(Output out, int peer, void* stream = nullptr) {
    check(anyccl_recv(get(), out.data, out.count, out.dtype, peer, stream));
  }

  template <class T>
  Buffer<T> alloc(size_t count) {
    return {get(), count};
  }
  Stream stream() { return Stream(get()); }
  void copy(Output to, Input from, void* stream = nullptr) {
    detail::expect(to.count == from.count && to.dtype == from.dtype, "copy", "`to` and `from` differ in size or type");
    check(anyccl_copy(get(), to.data, from.data, to.count * anyccl_dtype_size(to.dtype), stream));
  }
  void wait(void* stream = nullptr) { check(anyccl_wait(get(), stream)); }

  // Captures what `calls` queues on `stream`.
  template <std::invocable Calls>
  Graph capture(void* stream, Calls&& calls) {
    check(anyccl_graph_begin(get(), stream));
    anyccl_graph* graph = nullptr;
    try {
      std::forward<Calls>(calls)();
    } catch (...) {
      anyccl_graph_end(get(), stream, &graph);
      anyccl_graph_destroy(graph);
      throw;
    }
    check(anyccl_graph_end(get(), stream, &graph));
    return Graph(graph);
  }

 private:
  std::pair<size_t, anyccl_dtype> measure(anyccl_collective kind, Input in, Output out, int root = 0) const {
    return detail::measure(kind, in, out, size(), rank() == root);
  }

  std::unique_ptr<anyccl_comm, detail::Releaser<anyccl_comm_destroy>> comm_;
};

// anyccl_heap_options with its size filled in.
struct HeapOptions : anyccl_heap_options {
  HeapOptions() : anyccl_heap_options{} { struct_size = sizeof(anyccl_heap_options); }
};

// Memory that the kernels of other ranks reach. The host must not dereference a GPU's.
class SymmetricHeap {
 public:
  SymmetricHeap(Communicator& comm, size_t bytes, const anyccl_heap_options& options = HeapOptions()) {
    anyccl_heap* heap = nullptr;
    check(anyccl_heap_create(comm.get(), bytes, &options, &heap));
    heap_.reset(heap);
  }
  // Takes ownership.
  explicit SymmetricHeap(anyccl_heap* heap) noexcept : heap_(heap) {}

  anyccl_heap* get() const noexcept { return heap_.get(); }

  template <class T>
  std::span<T> alloc(size_t count) {
    detail::expect(count <= SIZE_MAX / sizeof(T), "heap_alloc", "the size overflows");
    void* memory = nullptr;
    check(anyccl_heap_alloc(get(), count * sizeof(T), &memory));
    return {static_cast<T*>(memory), count};
  }
  void* context(void* stream = nullptr) {
    void* context = nullptr;
    check(anyccl_heap_context(get(), stream, &context));
    return context;
  }
  template <class T>
  T* peer_pointer(T* local, int peer) const {
    void* theirs = nullptr;
    check(anyccl_heap_peer_pointer(get(), local, peer, &theirs));
    return static_cast<T*>(theirs);
  }
  anyccl_heap_facts facts() const {
    anyccl_heap_facts facts{};
    facts.struct_size = sizeof facts;
    check(anyccl_heap_get_facts(get(), &facts));
    return facts;
  }
  void prepare_module(void* module) { check(anyccl_heap_prepare_module(get(), module)); }
  void check_grid(void* function, size_t blocks, int threads, size_t shared_bytes = 0) const {
    check(anyccl_heap_check_grid(get(), function, blocks, threads, shared_bytes));
  }

 private:
  std::unique_ptr<anyccl_heap, detail::Releaser<anyccl_heap_destroy>> heap_;
};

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

// All ranks of a communicator, for one thread to drive. Lists have one entry for each rank; `streams` may be empty.
// For other calls, use the ranks inside anyccl::group.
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

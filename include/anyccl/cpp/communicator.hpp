// Communicators, with their buffers, streams, graphs and groups. Include anyccl.hpp instead of this file.
#ifndef ANYCCL_CPP_COMMUNICATOR_HPP_
#define ANYCCL_CPP_COMMUNICATOR_HPP_

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "anyccl/cpp/types.hpp"

namespace anyccl {

// An anyccl_options with `struct_size` set and every other field at its default.
struct Options : anyccl_options {
  Options() : anyccl_options{} { struct_size = sizeof(anyccl_options); }
};

// These return whether a back end, or one collective on it, can be used here. If not, anyccl_last_error says why.
inline bool available(const char* backend) noexcept { return anyccl_backend_available(backend) != 0; }
inline bool available(const char* backend, anyccl_collective collective, anyccl_dtype dtype = ANYCCL_F32,
                      anyccl_op op = ANYCCL_SUM) noexcept {
  return anyccl_collective_available(backend, collective, dtype, op) != 0;
}

// Returns a random string for Options::id.
inline std::string unique_id() {
  std::string id(ANYCCL_ID_BYTES - 1, '\0');
  check(anyccl_unique_id(id.data()));
  return id;
}

// Returns a string that is the same in all processes that can share memory with this one, and in no others.
inline std::string host_id() {
  std::string id(ANYCCL_ID_BYTES, '\0');
  check(anyccl_host_id(id.data()));
  return id.erase(id.find('\0'));
}

// Owns `count` uninitialised elements from anyccl_alloc, and may outlive its communicator. If the memory is on a GPU,
// the host must not dereference it.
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

// Owns a stream, and converts to the void* that calls take. It must not outlive its communicator.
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

// Owns a GPU graph from Communicator::capture. It must not outlive its communicator.
class Graph {
 public:
  explicit Graph(anyccl_graph* graph) : graph_(graph) {}
  void launch(void* stream) const { check(anyccl_graph_launch(graph_.get(), stream)); }

 private:
  std::unique_ptr<anyccl_graph, detail::Releaser<anyccl_graph_destroy>> graph_;
};

// Runs the collectives, sends and receives that `calls` makes as one group. If `calls` throws, none of them runs.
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

// Owns one rank of a communicator. A call takes its count and type from the views that it is given, and throws
// ANYCCL_INVALID_ARGUMENT if they do not fit together. Pass an empty view, {}, for a buffer that only the root uses.
// The overloads that take a single view run in place.
class Communicator {
 public:
  // Collective. Blocks until all ranks have called it.
  explicit Communicator(const anyccl_options& options = Options()) {
    anyccl_comm* comm = nullptr;
    check(anyccl_comm_create(&options, &comm));
    comm_.reset(comm);
  }
  // Takes ownership of a communicator from the C API.
  explicit Communicator(anyccl_comm* comm) noexcept : comm_(comm) {}

  anyccl_comm* get() const noexcept { return comm_.get(); }
  int rank() const noexcept { return anyccl_comm_rank(get()); }
  int size() const noexcept { return anyccl_comm_size(get()); }
  const char* backend() const noexcept { return anyccl_comm_backend(get()); }
  const char* device() const noexcept { return anyccl_comm_device(get()); }
  const char* description() const noexcept { return anyccl_comm_description(get()); }

  // Collective. Returns std::nullopt to a rank that passes ANYCCL_NO_COLOR.
  std::optional<Communicator> split(int color, int key = 0) {
    anyccl_comm* child = nullptr;
    check(anyccl_comm_split(get(), color, key, &child));
    return child != nullptr ? std::optional(Communicator(child)) : std::nullopt;
  }
  // Returns a communicator of the ranks that go on. With no argument, they work out among themselves who is left.
  Communicator shrink(std::span<const int> excluded = {}) {
    anyccl_comm* survivors = nullptr;
    check(anyccl_comm_shrink(get(), excluded.data(), static_cast<int>(excluded.size()), &survivors));
    return Communicator(survivors);
  }
  void abort() const { check(anyccl_comm_abort(get())); }
  void set_timeout(double seconds) const { check(anyccl_comm_set_timeout(get(), seconds)); }
  // Collective. Returns the measurements as JSON.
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

  // The length of `weight` is the number of columns, from which the number of rows follows.
  void all_reduce_rms_norm(Input in, Output residual, Input weight, Output out, float epsilon, void* stream = nullptr) {
    const size_t rows = rows_of("all_reduce_rms_norm", in, residual, weight, out);
    check(anyccl_all_reduce_rms_norm(get(), in.data, residual.data, weight.data, out.data, rows, weight.count, epsilon,
                                     in.dtype, stream));
  }

  // `quantized` has a byte for each element. `out` may be empty, which leaves `in` undefined.
  void all_reduce_rms_norm_fp8(Output in, Output residual, Input weight, Output out, Output quantized, Output scales,
                               anyccl_scaling scaling, float epsilon, void* stream = nullptr) {
    const char* const function = "all_reduce_rms_norm_fp8";
    const size_t rows = rows_of(function, in, residual, weight, out.data != nullptr ? out : in);
    detail::expect((quantized.dtype == ANYCCL_F8E4M3 || quantized.dtype == ANYCCL_U8) && quantized.count == in.count,
                   function, "`quantized` must have an element of float8_e4m3 or uint8 for each of the input");
    detail::expect(scales.dtype == ANYCCL_F32 && scales.count == (scaling == ANYCCL_SCALE_PER_ROW ? rows : 1), function,
                   "`scales` must be one float32 if it is static, and otherwise one for each row");
    check(anyccl_all_reduce_rms_norm_fp8(get(), in.data, residual.data, weight.data, out.data, quantized.data,
                                         static_cast<float*>(scales.data), scaling, rows, weight.count, epsilon,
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

  // The ranks' parts of `in` lie back to back.
  void reduce_scatter_v(Input in, Output out, std::span<const size_t> counts, anyccl_op op = ANYCCL_SUM,
                        void* stream = nullptr) {
    detail::expect(in.dtype == out.dtype, "reduce_scatter_v", "`in` and `out` differ in type");
    detail::expect(detail::parts_fit(counts, {}, in.count, size()) && counts[static_cast<size_t>(rank())] == out.count,
                   "reduce_scatter_v", "`counts` needs an entry for each rank, and must fit the buffers");
    check(anyccl_reduce_scatter_v(get(), in.data, out.data, counts.data(), in.dtype, op, stream));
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

  // With no offsets, the ranks' parts lie back to back.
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
  // Makes the communicator's GPU the current one of this thread.
  void select_device() const { check(anyccl_comm_select_device(get())); }
  Stream stream() { return Stream(get()); }
  void copy(Output to, Input from, void* stream = nullptr) {
    detail::expect(to.count == from.count && to.dtype == from.dtype, "copy", "`to` and `from` differ in size or type");
    check(anyccl_copy(get(), to.data, from.data, to.count * anyccl_dtype_size(to.dtype), stream));
  }
  void wait(void* stream = nullptr) { check(anyccl_wait(get(), stream)); }

  // Returns a graph of the work that `calls` queues on `stream`. If `calls` throws, the capture is ended and discarded.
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
  static size_t rows_of(const char* function, Input in, Input residual, Input weight, Input out) {
    const size_t rows = weight.count != 0 ? in.count / weight.count : 0;
    detail::expect(in.count == rows * weight.count && residual.count == in.count && out.count == in.count, function,
                   "`in`, `residual` and `out` must hold the same rows, each as long as `weight`");
    detail::expect(residual.dtype == in.dtype && weight.dtype == in.dtype && out.dtype == in.dtype, function,
                   "the buffers differ in type");
    return rows;
  }

  std::pair<size_t, anyccl_dtype> measure(anyccl_collective kind, Input in, Output out, int root = 0) const {
    return detail::measure(kind, in, out, size(), rank() == root);
  }

  std::unique_ptr<anyccl_comm, detail::Releaser<anyccl_comm_destroy>> comm_;
};

}  // namespace anyccl

#endif

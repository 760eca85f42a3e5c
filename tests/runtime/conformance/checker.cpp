#include "runtime/conformance/checker.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/environment.hpp"
#include "base/hash.hpp"
#include "support/numbers.hpp"

namespace anyccl::test {
namespace {

constexpr size_t kGuardBytes = 256;

std::string name_of(const Case& what) {
  return base::concat(anyccl_collective_name(what.kind), " of ", what.count, " ", anyccl_dtype_name(what.dtype), ", ",
                      anyccl_op_name(what.op), ", root ", what.root, what.in_place ? ", in place" : "",
                      ", misaligned by ", what.misalignment);
}

// Some values are special or any bit pattern, so that NaN, infinities, zeros, subnormals and overflow all occur.
uint64_t wild_float(anyccl_dtype dtype, uint64_t random) {
  const size_t bits = 8 * width_of(dtype);
  const uint64_t sign = (random >> 5 & 1) << (bits - 1);
  switch (random % 32) {
    case 0:
      return sign;
    case 1:
      return sign | (random >> 8) % 4;
    case 2:
    case 3:
      return base::mix(random, 0) >> (64 - bits);
    case 4:
      return (random >> 8) % 8 == 0 ? sign | encode_float(dtype, INFINITY) : sign;
    default:
      return sign | encode_float(dtype, std::ldexp(1 + static_cast<double>(random >> 12) * 0x1p-52,
                                                   static_cast<int>((random >> 6) % 8) - 4));
  }
}

// A vendor's library rounds after each step, in an order of its own. For fp8, a tolerance that allowed for this would
// accept zero as any result. So up to eight ranks get inputs for which every step is exact in every order:
//
// - The terms of a sum are +u or -u, so each partial sum is a multiple of u up to 8u. Three significant bits hold that.
// - The terms of an average are `size` times as large. Scaling by the rounded 1 / size makes them +u or -u again.
// - The factors of a product are powers of two, except that rank 0's is 1.5 times as large.
//
// `shared` is the same on all ranks, and chooses u.
double exact_fp8_input(anyccl_op op, int rank, int size, uint64_t own, uint64_t shared) {
  const double sign = own % 2 == 0 ? 1 : -1;
  if (op == ANYCCL_PROD) return std::ldexp(rank == 0 ? 1.5 * sign : sign, static_cast<int>((own >> 8) % 3) - 1);
  return std::ldexp(op == ANYCCL_AVG ? sign * size : sign, static_cast<int>(shared % 5) - 2);
}

bool rounds(anyccl_dtype dtype, anyccl_op op) { return is_float(dtype) && op != ANYCCL_MIN && op != ANYCCL_MAX; }

}  // namespace

// Counts and offsets are in elements. Entry p describes what goes to, or comes from, rank p.
struct Checker::Layout {
  std::vector<size_t> send_counts, send_offsets, recv_counts, recv_offsets;
  size_t in_count = 0;
  size_t out_count = 0;
  bool packed = true;
};

uint64_t Case::seed() const { return base::hash_text(name_of(*this)); }

Checker::Checker(const Platform& platform, Communicator& comm)
    : platform_(platform), capabilities_(capabilities_of(platform)), comm_(comm), stream_(comm.stream()) {
  if (!platform.backend.empty() && !platform.is_ordered()) {
    // Ranks that share a GPU must not allocate while another rank's kernel waits. So they allocate everything now,
    // and the collective creation of the heap holds each rank back until all have done so.
    const size_t most = (platform.tuning.empty() ? size_t{1} << 20 : size_t{1} << 14) * 20;
    allocated_ = comm.alloc<std::byte>(most);
    symmetric_ = heap_.emplace(comm, most).alloc<std::byte>(most);
  }
  if (!platform.launched) return;
  const uint64_t host = base::hash_text(base::environment("ANYCCL_HOST_ID").value_or(""));
  host_ids_.resize(static_cast<size_t>(comm.size()));
  comm.all_gather(std::span(&host, 1), host_ids_);
}

Checker::Layout Checker::layout_of(const Case& what, int rank) const {
  const anyccl_collective kind = what.kind;
  const int size = comm_.size();
  const uint64_t seed = what.seed();
  const auto count_between = [&](int from, int to) -> size_t {
    if ((kind == ANYCCL_BROADCAST || kind == ANYCCL_SCATTER) && from != what.root) return 0;
    if ((kind == ANYCCL_REDUCE || kind == ANYCCL_GATHER) && to != what.root) return 0;
    if (kind == ANYCCL_SEND && to != (from + what.root) % size) return 0;
    if (kind != ANYCCL_ALL_GATHER_V && kind != ANYCCL_ALL_TO_ALL_V && kind != ANYCCL_REDUCE_SCATTER_V)
      return what.count;
    const uint64_t random = base::mix(seed + (kind != ANYCCL_REDUCE_SCATTER_V ? static_cast<uint64_t>(from) : 0),
                                      kind != ANYCCL_ALL_GATHER_V ? 1000 * static_cast<uint64_t>(to) : 0);
    return random % 4 == 0 ? 0 : (random >> 8) % (what.count + 1);
  };
  const bool all_to_all = kind == ANYCCL_ALL_TO_ALL || kind == ANYCCL_ALL_TO_ALL_V;
  const bool wide_in =
      all_to_all || kind == ANYCCL_REDUCE_SCATTER || kind == ANYCCL_REDUCE_SCATTER_V || kind == ANYCCL_SCATTER;
  const bool wide_out = all_to_all || kind == ANYCCL_ALL_GATHER || kind == ANYCCL_ALL_GATHER_V || kind == ANYCCL_GATHER;

  Layout layout;
  // Explicit offsets put the parts in reverse order, with gaps.
  layout.packed = (kind != ANYCCL_ALL_GATHER_V && kind != ANYCCL_ALL_TO_ALL_V) || seed % 2 == 0;
  const auto place = [&](bool wide, const std::vector<size_t>& counts, std::vector<size_t>& offsets) {
    offsets.assign(counts.size(), 0);
    if (!wide) return std::ranges::max(counts);
    size_t end = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
      const size_t peer = layout.packed ? i : counts.size() - 1 - i;
      offsets[peer] = end + (layout.packed ? 0 : 3);
      end = offsets[peer] + counts[peer];
    }
    return end;
  };
  for (int peer = 0; peer < size; ++peer) {
    layout.send_counts.push_back(count_between(rank, peer));
    layout.recv_counts.push_back(count_between(peer, rank));
  }
  layout.in_count = place(wide_in, layout.send_counts, layout.send_offsets);
  layout.out_count = place(wide_out, layout.recv_counts, layout.recv_offsets);
  return layout;
}

uint64_t Checker::input_element(const Case& what, int rank, size_t index) const {
  const uint64_t random = base::mix(seed_ + static_cast<uint64_t>(rank), index);
  const uint64_t any_bits = random >> (64 - 8 * width_of(what.dtype));
  if (!reduces(what.kind) || !is_float(what.dtype)) return any_bits;
  if (!platform_.is_vendor()) return wild_float(what.dtype, random);
  if (is_fp8(what.dtype) && rounds(what.dtype, what.op))
    return encode_float(what.dtype, exact_fp8_input(what.op, rank, comm_.size(), random, base::mix(~seed_, index)));
  // Vendors promise nothing about special values, or about overflow in partial results.
  return encode_float(what.dtype, (random % 2 == 0 ? 1 : -1) * (0.75 + static_cast<double>(random >> 12) * 0x1p-53));
}

std::byte* Checker::memory(size_t bytes) {
  if (platform_.buffers == Buffers::symmetric && bytes <= symmetric_.size()) return symmetric_.data();
  const bool mixed = platform_.buffers == Buffers::mixed && comm_.rank() % 2 == 0;
  if (platform_.on_gpu() || platform_.buffers == Buffers::from_anyccl || mixed) {
    if (allocated_.size() < bytes) allocated_ = comm_.alloc<std::byte>(2 * bytes);
    return allocated_.data();
  }
  ordinary_.resize(bytes);
  return ordinary_.data();
}

anyccl_status Checker::call(const Case& what, const Layout& layout, const void* in, void* out) {
  anyccl_comm* const comm = comm_.get();
  const auto [kind, dtype, op, count, root, in_place, misalignment] = what;
  const size_t* send_offsets = layout.packed ? nullptr : layout.send_offsets.data();
  const size_t* recv_offsets = layout.packed ? nullptr : layout.recv_offsets.data();
  switch (kind) {
    case ANYCCL_ALL_REDUCE:
      return anyccl_all_reduce(comm, in, out, count, dtype, op, stream_);
    case ANYCCL_ALL_GATHER:
      return anyccl_all_gather(comm, in, out, count, dtype, stream_);
    case ANYCCL_REDUCE_SCATTER:
      return anyccl_reduce_scatter(comm, in, out, count, dtype, op, stream_);
    case ANYCCL_REDUCE_SCATTER_V:
      return anyccl_reduce_scatter_v(comm, in, out, layout.send_counts.data(), dtype, op, stream_);
    case ANYCCL_BROADCAST:
      return anyccl_broadcast(comm, in, out, count, dtype, root, stream_);
    case ANYCCL_REDUCE:
      return anyccl_reduce(comm, in, out, count, dtype, op, root, stream_);
    case ANYCCL_GATHER:
      return anyccl_gather(comm, in, out, count, dtype, root, stream_);
    case ANYCCL_SCATTER:
      return anyccl_scatter(comm, in, out, count, dtype, root, stream_);
    case ANYCCL_ALL_TO_ALL:
      return anyccl_all_to_all(comm, in, out, count, dtype, stream_);
    case ANYCCL_ALL_GATHER_V:
      return anyccl_all_gather_v(comm, in, out, layout.recv_counts.data(), recv_offsets, dtype, stream_);
    case ANYCCL_ALL_TO_ALL_V:
      return anyccl_all_to_all_v(comm, in, layout.send_counts.data(), send_offsets, out, layout.recv_counts.data(),
                                 recv_offsets, dtype, stream_);
    default:
      anyccl_group_start();
      anyccl_send(comm, in, count, dtype, (comm_.rank() + root) % comm_.size(), stream_);
      anyccl_recv(comm, out, count, dtype, (comm_.rank() + comm_.size() - root) % comm_.size(), stream_);
      return anyccl_group_end();
  }
}

void Checker::expect_copies(const Case& what, const Layout& layout, std::byte* expected) const {
  for (size_t peer = 0; peer < layout.recv_counts.size(); ++peer) {
    if (layout.recv_counts[peer] == 0) continue;
    const size_t first = layout_of(what, static_cast<int>(peer)).send_offsets[static_cast<size_t>(comm_.rank())];
    for (size_t i = 0; i < layout.recv_counts[peer]; ++i) {
      store_bits(expected, layout.recv_offsets[peer] + i, what.dtype,
                 input_element(what, static_cast<int>(peer), first + i));
    }
  }
}

// Folds in the order that docs/numerics.md gives for the mpi back end.
uint64_t Checker::fold_across_hosts(const Case& what, const std::vector<uint64_t>& inputs) const {
  if (!is_float(what.dtype)) return reference_fold(what.dtype, what.op, inputs);
  std::vector<uint64_t> hosts;
  std::vector<uint64_t> partials;
  for (const uint64_t host : host_ids_) {
    if (std::ranges::count(hosts, host) != 0) continue;
    hosts.push_back(host);
    std::vector<uint64_t> own;
    for (size_t rank = 0; rank < inputs.size(); ++rank) {
      if (host_ids_[rank] == host) own.push_back(inputs[rank]);
    }
    // Each host divides by the size of the whole communicator. Padding with zeros gives that divisor and the same sum.
    if (what.op == ANYCCL_AVG) own.resize(inputs.size(), encode_float(what.dtype, -0.0));
    partials.push_back(reference_fold(what.dtype, what.op, own));
  }
  while (partials.size() > 1) {
    const size_t pairs =
        std::has_single_bit(partials.size()) ? partials.size() / 2 : partials.size() - std::bit_floor(partials.size());
    for (size_t i = 0; i < pairs; ++i) {
      partials[i] =
          reference_fold(what.dtype, what.op == ANYCCL_AVG ? ANYCCL_SUM : what.op, std::span(partials).subspan(i, 2));
      partials.erase(partials.begin() + static_cast<ptrdiff_t>(i) + 1);
    }
  }
  return partials[0];
}

void Checker::expect_reduction(const Case& what, const Layout& layout, std::byte* expected,
                               const std::byte* actual) const {
  const size_t first = layout.send_offsets[static_cast<size_t>(comm_.rank())];
  std::vector<uint64_t> inputs(static_cast<size_t>(comm_.size()));
  for (size_t i = 0; i < layout.out_count; ++i) {
    for (size_t peer = 0; peer < inputs.size(); ++peer)
      inputs[peer] = input_element(what, static_cast<int>(peer), first + i);
    uint64_t bits = platform_.launched ? fold_across_hosts(what, inputs) : reference_fold(what.dtype, what.op, inputs);
    if (platform_.is_vendor() && rounds(what.dtype, what.op) && !is_fp8(what.dtype)) {
      // A result within the tolerance of docs/numerics.md counts as the expected one.
      double scale = 0;
      for (const uint64_t input : inputs) scale += std::abs(decode_float(what.dtype, input));
      if (what.op == ANYCCL_AVG) scale /= comm_.size();
      if (what.op == ANYCCL_PROD) scale = std::abs(decode_float(what.dtype, bits));
      const uint64_t got = load_bits(actual, i, what.dtype);
      const double error = std::abs(decode_float(what.dtype, got) - decode_float(what.dtype, bits));
      if (error <= comm_.size() * epsilon_of(what.dtype) * scale) bits = got;
    }
    store_bits(expected, i, what.dtype, bits);
  }
}

void Checker::run(const Case& what) {
  seed_ = what.seed();
  const auto me = static_cast<size_t>(comm_.rank());
  const Layout layout = layout_of(what, comm_.rank());
  const size_t width = width_of(what.dtype);
  const size_t start = kGuardBytes + what.misalignment * (platform_.on_gpu() ? width : 1);
  size_t in_at = start;
  size_t out_at = start + layout.in_count * width + kGuardBytes;
  if (what.in_place) {
    in_at = start + layout.recv_offsets[me] * width;
    out_at = start + layout.send_offsets[me] * width;
  }
  Bytes expected(std::max(in_at + layout.in_count * width, out_at + layout.out_count * width) + kGuardBytes,
                 std::byte{0xa5});
  for (size_t i = 0; i < layout.in_count; ++i)
    store_bits(&expected[in_at], i, what.dtype, input_element(what, comm_.rank(), i));

  const std::span<std::byte> region(memory(expected.size()), expected.size());
  comm_.copy(region, expected, stream_);
  const anyccl_status status = call(what, layout, layout.in_count != 0 ? &region[in_at] : nullptr,
                                    layout.out_count != 0 ? &region[out_at] : nullptr);
  const Error error = error_of(status);
  const bool possible = capabilities_.supports(what.kind, what.dtype);
  ASSERT_THAT(error, fails_with(possible ? ANYCCL_OK : ANYCCL_UNSUPPORTED)) << name_of(what);
  // A vendor's library on host memory has no name under which to ask for it.
  if (platform_.on_gpu() || !platform_.is_vendor()) {
    ASSERT_EQ(available(capabilities_.backend, what.kind, what.dtype, what.op), possible) << name_of(what);
  }
  Bytes actual(expected.size());
  comm_.wait(stream_);
  comm_.copy(actual, region, stream_);
  comm_.wait(stream_);

  if (possible && reduces(what.kind)) expect_reduction(what, layout, &expected[out_at], &actual[out_at]);
  if (possible && !reduces(what.kind)) expect_copies(what, layout, &expected[out_at]);
  if (actual == expected) return;
  const auto at = static_cast<size_t>(std::ranges::mismatch(actual, expected).in1 - actual.begin());
  FAIL() << name_of(what) << ": byte " << static_cast<ptrdiff_t>(at - out_at) << " of the output on rank " << me
         << " is " << static_cast<int>(actual[at]) << ", not " << static_cast<int>(expected[at]);
}

}  // namespace anyccl::test

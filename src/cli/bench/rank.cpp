#include "cli/bench/rank.hpp"

#include <algorithm>
#include <cstring>

#include "base/align.hpp"

namespace anyccl::cli::bench {

Rank::Rank(Communicator comm, size_t bytes, bool from_anyccl)
    : comm_(std::move(comm)),
      stream_(comm_.stream()),
      on_gpu_(std::string_view(comm_.device()) != "cpu"),
      bytes_(bytes),
      first_(allocate(bytes, on_gpu_ || from_anyccl)),
      second_(allocate(bytes, on_gpu_ || from_anyccl)),
      gathered_(allocate(kLargestValue * (blocks(true) + 1), on_gpu_)) {}

void Rank::move_to_heap() {
  constexpr size_t kHeapAlignment = 256;
  HeapOptions options;
  options.symmetric_calls = 1;
  heap_.emplace(comm_, 2 * base::round_up(bytes_, kHeapAlignment), options);
  first_ = heap_->alloc<std::byte>(bytes_).data();
  second_ = heap_->alloc<std::byte>(bytes_).data();
}

std::byte* Rank::allocate(size_t bytes, bool from_anyccl) {
  void* memory = nullptr;
  if (from_anyccl) {
    check(anyccl_alloc(comm_.get(), bytes, &memory));
    allocations_.emplace_back(memory, anyccl_free);
  } else {
    memory = std::aligned_alloc(4096, base::round_up(bytes + 1, 4096));
    if (memory == nullptr) throw std::runtime_error("cannot allocate " + std::to_string(bytes) + " bytes; lower -e");
    allocations_.emplace_back(memory, std::free);
  }
  return static_cast<std::byte*>(memory);
}

template <class Write>
void Rank::write_to(std::byte* buffer, size_t bytes, Write write) {
  if (!on_gpu_) return write(std::span(buffer, bytes));
  host_copy_.resize(bytes);
  write(std::span(host_copy_));
  comm_.copy(std::span(buffer, bytes), host_copy_, stream_);
  wait();
}

std::span<const std::byte> Rank::read_from(const std::byte* buffer, size_t bytes) {
  wait();
  if (!on_gpu_) return {buffer, bytes};
  host_copy_.resize(bytes);
  comm_.copy(host_copy_, std::span(buffer, bytes), stream_);
  wait();
  return host_copy_;
}

void Rank::prepare(const Case& what, const Pattern& pattern) {
  case_ = what;
  const Collective& collective = *what.collective;
  const size_t block = what.count * anyccl_dtype_size(what.dtype);
  const bool uneven = detail::traits(collective.kind).uneven;
  // Only reduce_scatter_v takes no offsets, and so has no gaps between its parts.
  const bool is_packed = collective.kind == ANYCCL_REDUCE_SCATTER_V;
  counts_.clear();
  offsets_.clear();
  for (size_t peer = 0; peer < blocks(true); ++peer) {
    offsets_.push_back(is_packed && peer != 0 ? offsets_.back() + counts_.back() : peer * what.count);
    counts_.push_back(uneven && peer % 2 == 1 ? what.count / 2 : what.count);
  }
  const auto me = static_cast<size_t>(comm_.rank());
  own_counts_.assign(counts_.size(), counts_[me]);
  const size_t own_block = offsets_[me] * anyccl_dtype_size(what.dtype);
  in_ = what.in_place ? second_ + (collective.wide_out ? own_block : 0) : first_;
  out_ = second_ + (what.in_place && collective.wide_in ? own_block : 0);
  call_ = {.struct_size = sizeof call_,
           .collective = collective.kind,
           .dtype = what.dtype,
           .op = what.op,
           .root = what.root,
           .peer = 0,
           .in = in_,
           .out = out_,
           .count = what.count,
           .send_counts = is_packed ? counts_.data() : own_counts_.data(),
           .send_offsets = offsets_.data(),
           .recv_counts = counts_.data(),
           .recv_offsets = offsets_.data(),
           .stream = stream_};

  write_to(out_, block * blocks(collective.wide_out),
           [](std::span<std::byte> out) { std::ranges::fill(out, std::byte{0xff}); });
  write_to(in_, block * blocks(collective.wide_in),
           [&](std::span<std::byte> in) { pattern.fill(in, comm_.rank(), 0); });
}

void Rank::issue() {
  if (call_.collective != ANYCCL_SEND) return check(anyccl_submit(comm_.get(), &call_));
  group([&] {
    comm_.send({in_, case_.count, case_.dtype}, (comm_.rank() + 1) % comm_.size(), stream_);
    comm_.recv({out_, case_.count, case_.dtype}, (comm_.rank() + comm_.size() - 1) % comm_.size(), stream_);
  });
}

size_t Rank::count_wrong(const Pattern& pattern) {
  const Collective& collective = *case_.collective;
  const size_t width = anyccl_dtype_size(case_.dtype);
  const std::span<const std::byte> out = read_from(out_, case_.count * width * blocks(collective.wide_out));
  if (detail::traits(collective.kind).out.users == detail::Users::root && comm_.rank() != case_.root) return 0;
  const auto me = static_cast<size_t>(comm_.rank());
  const size_t first = collective.wide_in ? offsets_[me] : 0;
  if (collective.reduces) return pattern.count_wrong_reductions(out.first(counts_[me] * width), first);
  if (collective.kind == ANYCCL_SEND)
    return pattern.count_wrong_copies(out, (comm_.rank() + comm_.size() - 1) % comm_.size(), 0);
  if (!collective.wide_out) return pattern.count_wrong_copies(out, case_.root, first);
  size_t wrong = 0;
  for (size_t peer = 0; peer < counts_.size(); ++peer) {
    wrong += pattern.count_wrong_copies(out.subspan(offsets_[peer] * width, counts_[peer] * width),
                                        static_cast<int>(peer), first);
  }
  return wrong;
}

void Rank::stage_value(std::span<const std::byte> value) {
  value_bytes_ = value.size();
  // Every rank's place gets this rank's data first, so that a broken library which moves nothing leaves no garbage.
  write_to(gathered_, value_bytes_ * (blocks(true) + 1), [&](std::span<std::byte> values) {
    for (size_t at = 0; at < values.size(); at += value_bytes_) std::ranges::copy(value, &values[at]);
  });
}

void Rank::issue_values() {
  comm_.all_gather(std::span(gathered_ + value_bytes_ * blocks(true), value_bytes_),
                   std::span(gathered_, value_bytes_ * blocks(true)), stream_);
}

void Rank::fetch_values(std::span<std::byte> values) {
  std::ranges::copy(read_from(gathered_, values.size()), values.begin());
}

}  // namespace anyccl::cli::bench

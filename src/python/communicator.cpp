#include "python/communicator.hpp"

#include <algorithm>
#include <tuple>

namespace anyccl::python {
namespace {

// Keeps a call's communicator and arrays alive until the call has run.
class Arguments {
 public:
  Arguments(const char* function, std::shared_ptr<Communicator> comm, nb::handle in, nb::handle out, Access out_access,
            ArrayDevice device, void* stream)
      : comm_(std::move(comm)), in_place_(in.is(out)) {
    if (!out.is_none())
      out_.emplace(function, in_place_ || in.is_none() ? "array" : "out", out, out_access, device, stream);
    if (!in.is_none() && !in_place_) in_.emplace(function, "array", in, Access::read, device, stream);
    if (in_ && out_ && in_->array().element != out_->array().element)
      refuse(function, "`array` and `out` differ in element type");
  }

  Communicator& comm() const { return *comm_; }
  Output out() const { return out_ ? out_->array().view() : Output(); }
  Input in() const { return in_ ? in_->array().view() : in_place_ ? out() : Output(); }
  Element element() const { return in_ ? in_->array().element : out_ ? out_->array().element : Element(); }
  // Adds an array beside the input and the output.
  const Array& add_any(const char* function, const char* name, nb::handle array, Access access, ArrayDevice device,
                       void* stream) {
    return others_.emplace_back(function, name, array, access, device, stream).array();
  }
  // Does the same for one that must have their element type.
  Output add(const char* function, const char* name, nb::handle array, Access access, ArrayDevice device,
             void* stream) {
    const Array& added = add_any(function, name, array, access, device, stream);
    if (added.element != element()) refuse(function, std::string("`array` and `") + name + "` differ in element type");
    return added.view();
  }
  bool clashes_with(const Arguments& other) const { return out_ && other.out_ && out_->clashes_with(*other.out_); }
  void write_back() const {
    if (out_) out_->write_back();
    for (const Operand& other : others_) other.write_back();
  }

 private:
  std::shared_ptr<Communicator> comm_;
  bool in_place_;
  std::optional<Operand> in_;
  std::optional<Operand> out_;
  std::vector<Operand> others_;
};

struct OpenGroup {
  int depth = 0;
  std::vector<Arguments> calls;
};
// This is a bare pointer because a thread's destructors run without the GIL, which releasing an array needs.
thread_local OpenGroup* open_group = nullptr;

template <class Call>
void submit(Arguments& arguments, Call call) {
  if (open_group != nullptr) {
    if (std::ranges::any_of(open_group->calls, [&](const Arguments& other) { return arguments.clashes_with(other); }))
      refuse("group", "two calls write to one array that is not contiguous");
    call(arguments);
    open_group->calls.push_back(std::move(arguments));
    return;
  }
  without_gil([&] { call(arguments); });
  arguments.write_back();
}

void scale(const char* function, NativeCommunicator::Counts& counts, size_t parts) {
  for (size_t& count : counts) {
    if (__builtin_mul_overflow(count, parts, &count)) refuse(function, "a count or offset overflows");
  }
}

Array contiguous_array(const char* function, const char* name, nb::handle object, void* stream) {
  Array array(function, name, object, stream);
  if (!array.contiguous) refuse(function, std::string("`") + name + "` must be contiguous");
  return array;
}

}  // namespace

anyccl_op op_named(const char* function, nb::handle name) {
  const bool is_text = nb::isinstance<nb::str>(name);
  for (int op = 0; const char* known = is_text ? anyccl_op_name(static_cast<anyccl_op>(op)) : nullptr; ++op) {
    if (PyUnicode_CompareWithASCIIString(name.ptr(), known) == 0) return static_cast<anyccl_op>(op);
  }
  refuse(function,
         std::string("`op` is ") + nb::repr(name).c_str() + "; expected 'sum', 'prod', 'max', 'min' or 'avg'");
}

NativeCommunicator::NativeCommunicator(Communicator comm)
    : Closable(CommunicatorWithStreams(std::move(comm))), device_(ArrayDevice::named(use()->device())) {}

void* NativeCommunicator::stream_for(nb::handle array, nb::handle stream) const {
  void* const handle = device_.stream_for(array, stream);
  if (!device_.on_gpu() || handle != nullptr || !stream.is_none()) return handle;
  const dlpack::ExchangeApi* const source = stream_source(array);
  if (source == nullptr) return nullptr;
  if (std::ranges::count(stream_sources_, source) == 0) stream_sources_.push_back(source);
  return device_.work_stream(*source);
}

void NativeCommunicator::run(int collective, nb::handle in, nb::handle out, nb::handle op_name, int root_or_peer,
                             nb::handle stream_object) const {
  const auto kind = static_cast<anyccl_collective>(collective);
  const char* const function = anyccl_collective_name(kind);
  if (function == nullptr) refuse("run", "there is no such collective");
  note_use();
  void* const stream = stream_for(in.is_none() ? out : in, stream_object);
  std::shared_ptr<Communicator> owner = use();
  const detail::CollectiveTraits& traits = detail::traits(kind);
  if (in.is_none() && out.is_none() && traits.family != detail::CollectiveFamily::barrier)
    throw nb::type_error((std::string(function) + ": expected an array, but got None").c_str());
  const bool is_root = root_or_peer == owner->rank();
  // The root of a broadcast in place only reads its array, which may therefore be read-only.
  const bool only_reads = traits.family == detail::CollectiveFamily::broadcast && in.is(out) && is_root;
  Arguments arguments(function, std::move(owner), in, out, only_reads ? Access::read : Access::write, device_, stream);
  anyccl_call call = ANYCCL_CALL_INIT;
  call.collective = kind;
  if (traits.reduces) call.op = arguments.element().translate(function, op_named(function, op_name));
  call.root = call.peer = root_or_peer;
  call.stream = stream;
  submit(arguments, [&](const Arguments& a) {
    const Input input = a.in();
    const Output output = a.out();
    std::tie(call.count, call.dtype) = detail::measure(kind, input, output, a.comm().size(), is_root);
    call.in = input.data;
    call.out = output.data;
    check(anyccl_submit(a.comm().get(), &call));
  });
}

void NativeCommunicator::run_uneven(int collective, nb::handle in, Counts send_counts, Counts send_offsets,
                                    nb::handle out, Counts recv_counts, Counts recv_offsets, nb::handle op_name,
                                    nb::handle stream_object) const {
  const char* const function = anyccl_collective_name(static_cast<anyccl_collective>(collective));
  note_use();
  void* const stream = stream_for(in, stream_object);
  Arguments arguments(function, use(), in, out, Access::write, device_, stream);
  for (Counts* counts : {&send_counts, &send_offsets, &recv_counts, &recv_offsets})
    scale(function, *counts, arguments.element().parts);
  const bool reduces = collective == ANYCCL_REDUCE_SCATTER_V;
  const anyccl_op op = reduces ? arguments.element().translate(function, op_named(function, op_name)) : ANYCCL_SUM;
  submit(arguments, [&](const Arguments& a) {
    if (reduces) return a.comm().reduce_scatter_v(a.in(), a.out(), send_counts, op, stream);
    if (collective == ANYCCL_ALL_GATHER_V)
      return a.comm().all_gather_v(a.in(), a.out(), recv_counts, recv_offsets, stream);
    a.comm().all_to_all_v(a.in(), send_counts, send_offsets, a.out(), recv_counts, recv_offsets, stream);
  });
}

void NativeCommunicator::all_reduce_rms_norm(nb::handle in, nb::handle residual_object, nb::handle weight_object,
                                             nb::handle out, float epsilon, nb::handle stream_object) const {
  const char* const function = "all_reduce_rms_norm";
  note_use();
  void* const stream = stream_for(in, stream_object);
  Arguments arguments(function, use(), in, out, Access::write, device_, stream);
  if (arguments.element().kind != Element::Kind::number)
    refuse(function, "expected elements of float32, float16 or bfloat16", ANYCCL_UNSUPPORTED);
  const Output residual = arguments.add(function, "residual", residual_object, Access::write, device_, stream);
  const Output weight = arguments.add(function, "weight", weight_object, Access::read, device_, stream);
  const size_t count = arguments.in().count;
  const size_t rows = weight.count == 0 ? 0 : count / weight.count;
  if (residual.count != count || arguments.out().count != count || rows * weight.count != count)
    refuse(function, "`array`, `residual` and `out` must have as many elements, in rows as long as `weight`");
  submit(arguments, [&](const Arguments& a) {
    check(anyccl_all_reduce_rms_norm(a.comm().get(), a.in().data, residual.data, weight.data, a.out().data, rows,
                                     weight.count, epsilon, weight.dtype, stream));
  });
}

void NativeCommunicator::all_reduce_rms_norm_fp8(nb::handle in, nb::handle residual_object, nb::handle weight_object,
                                                 nb::handle out_object, nb::handle quantized_object,
                                                 nb::handle scales_object, bool per_row, float epsilon,
                                                 nb::handle stream_object) const {
  const char* const function = "all_reduce_rms_norm_fp8";
  note_use();
  void* const stream = stream_for(in, stream_object);
  const bool keeps_output = !out_object.is_none();
  Arguments arguments(function, use(), in, keeps_output ? out_object : in, Access::write, device_, stream);
  if (arguments.element().kind != Element::Kind::number)
    refuse(function, "expected elements of float32, float16 or bfloat16", ANYCCL_UNSUPPORTED);
  const Output residual = arguments.add(function, "residual", residual_object, Access::write, device_, stream);
  const Output weight = arguments.add(function, "weight", weight_object, Access::read, device_, stream);
  const Output quantized =
      arguments.add_any(function, "quantized", quantized_object, Access::write, device_, stream).view();
  const Output scales =
      arguments.add_any(function, "scales", scales_object, per_row ? Access::write : Access::read, device_, stream)
          .view();
  submit(arguments, [&](const Arguments& a) {
    // The input is written only if it is the output too.
    const Output input(const_cast<void*>(a.in().data), a.in().count, a.in().dtype);
    a.comm().all_reduce_rms_norm_fp8(input, residual, weight, keeps_output ? a.out() : Output(), quantized, scales,
                                     per_row ? ANYCCL_SCALE_PER_ROW : ANYCCL_SCALE_STATIC, epsilon, stream);
  });
}

nb::bytes NativeCommunicator::tune(size_t max_bytes) const {
  const auto comm = use();
  const char* report = nullptr;
  without_gil([&] { check(anyccl_comm_tune(comm->get(), max_bytes, &report)); });
  return nb::bytes(report);
}

void NativeCommunicator::wait(nb::handle stream_object) const {
  void* const stream = stream_for(nb::none(), stream_object);
  const auto comm = use();
  without_gil([&] { comm->wait(stream); });
  // Another thread may add a source while the GIL is released, so no iterator is kept.
  for (size_t i = 0; stream_object.is_none() && i < stream_sources_.size(); ++i) {
    void* const other = device_.work_stream(*stream_sources_[i]);
    if (other != stream) without_gil([&] { comm->wait(other); });
  }
}

void NativeCommunicator::copy(nb::handle to_object, nb::handle from_object, nb::handle stream_object) const {
  nb::handle decisive = nb::none();
  for (const nb::handle array : {from_object, to_object}) {
    if (device_.on_gpu() && stream_source(array) != nullptr) decisive = array;
  }
  void* const stream = stream_for(decisive, stream_object);
  const Array to = contiguous_array("copy", "to", to_object, stream);
  const Array from = contiguous_array("copy", "source", from_object, stream);
  if (!to.writable) refuse("copy", "`to` is read-only");
  for (const ArrayDevice& device : {to.device, from.device}) {
    if (device.on_gpu() && device != device_)
      refuse("copy", "an array is on " + device.name() + ", but the communicator is on " + device_.name());
  }
  const auto comm = use();
  without_gil([&] { comm->copy(to.view(), from.view(), stream); });
}

void NativeCommunicator::set_registered(nb::handle object, bool registered) const {
  const Array array = contiguous_array("register", "array", object, stream_for(object, nb::none()));
  const auto comm = use();
  without_gil([&] {
    check(registered ? anyccl_register(comm->get(), array.data, array.count * array.element.bytes())
                     : anyccl_deregister(comm->get(), array.data));
  });
}

nb::ndarray<nb::array_api> NativeCommunicator::allocate(const Counts& shape, uint8_t dlpack_code, uint8_t bits) const {
  const size_t bytes = bytes_of("empty", shape, bits);
  const auto comm = use();
  void* data = nullptr;
  without_gil([&] { check(anyccl_alloc(comm->get(), bytes, &data)); });
  const nb::capsule owner(data, [](void* memory) noexcept { release_without_gil([&] { anyccl_free(memory); }); });
  return {data, shape.size(), shape.data(), owner, nullptr, {dlpack_code, bits, 1}, device_.type, device_.ordinal};
}

uintptr_t NativeCommunicator::create_stream() const {
  const auto comm = use();
  void* const stream = comm->streams.emplace_back(comm->get());
  return reinterpret_cast<uintptr_t>(stream);
}

NativeGraph NativeCommunicator::capture(nb::handle stream, const nb::callable& calls) const {
  Graph graph = use()->capture(stream_for(nb::none(), stream), [&] { calls(); });
  return {{new Graph(std::move(graph)), [](const Graph* dropped) { release_without_gil([&] { delete dropped; }); }}};
}

void start_group() {
  check(anyccl_group_start());
  if (open_group == nullptr) open_group = new OpenGroup;
  ++open_group->depth;
}

void end_group(bool cancelled) {
  std::unique_ptr<OpenGroup> ended;
  if (open_group != nullptr && --open_group->depth == 0) ended.reset(std::exchange(open_group, nullptr));
  without_gil([&] { check(cancelled ? anyccl_group_cancel() : anyccl_group_end()); });
  if (!ended || cancelled) return;
  for (const Arguments& call : ended->calls) call.write_back();
}

NativeMailbox::NativeMailbox(const NativeCommunicator& comm)
    : mailbox_([parent = comm.use()] { return without_gil([&] { return Mailbox(*parent); }); }()) {}

anyccl_ticket NativeMailbox::post(bool sends, nb::handle array, int peer, int tag) {
  Operand operand(sends ? "send" : "recv", "array", array, sends ? Access::read : Access::write, {}, nullptr);
  const Output view = operand.array().view();
  // Posting never waits for another rank. The GIL is kept, so that no thread sees the ticket before its array is
  // stored.
  const anyccl_ticket ticket = sends ? use()->send(view, peer, tag) : use()->recv(view, peer, tag);
  in_use_.emplace(ticket, std::move(operand));
  return ticket;
}

int NativeMailbox::wait(anyccl_ticket ticket) {
  const std::shared_ptr<Mailbox> mailbox = use();
  const auto entry = in_use_.extract(ticket);
  const int peer = without_gil([&] { return mailbox->wait(ticket); });
  if (entry) entry.mapped().write_back();
  return peer;
}

}  // namespace anyccl::python

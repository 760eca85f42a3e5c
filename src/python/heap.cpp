#include "python/heap.hpp"

namespace anyccl::python {
namespace {

// The result points to the provider's name in `settings`, and must not outlive it.
anyccl_heap_options options_of(nb::handle settings) {
  anyccl_heap_options options = ANYCCL_HEAP_OPTIONS_INIT;
  if (!settings.attr("provider").is_none()) options.provider = setting<const char*>("heap", settings, "provider");
  options.signals = setting<int>("heap", settings, "signals");
  options.barriers = setting<int>("heap", settings, "barriers");
  options.streams = setting<int>("heap", settings, "streams");
  options.force_network = setting<bool>("heap", settings, "force_network") ? 1 : 0;
  options.symmetric_calls = setting<bool>("heap", settings, "symmetric_calls") ? 1 : 0;
  return options;
}

void destroy(anyccl_heap* heap) {
  release_without_gil([&] { anyccl_heap_destroy(heap); });
}

}  // namespace

NativeHeap::NativeHeap(anyccl_heap* heap, const Communicator& comm)
    : heap_(heap, destroy), device_(ArrayDevice::named(comm.device())) {}

NativeHeap NativeHeap::create(const NativeCommunicator& comm, nb::handle settings) {
  const anyccl_heap_options options = options_of(settings);
  const auto bytes = setting<size_t>("heap", settings, "bytes");
  const auto owner = comm.use();
  anyccl_heap* heap = nullptr;
  without_gil([&] { check(anyccl_heap_create(owner->get(), bytes, &options, &heap)); });
  return {heap, *owner};
}

std::vector<NativeHeap> NativeHeap::create_all(const std::vector<NativeCommunicator*>& comms, nb::handle settings) {
  const anyccl_heap_options options = options_of(settings);
  const auto bytes = setting<size_t>("heap", settings, "bytes");
  std::vector<std::shared_ptr<Communicator>> in_use;
  std::vector<anyccl_comm*> owners;
  owners.reserve(comms.size());
  for (const NativeCommunicator* comm : comms) owners.push_back(in_use.emplace_back(comm->use())->get());
  std::vector<anyccl_heap*> heaps(comms.size());
  const int size = static_cast<int>(comms.size());
  without_gil([&] { check(anyccl_heap_create_all(owners.data(), size, bytes, &options, heaps.data())); });
  std::vector<NativeHeap> adopted;
  adopted.reserve(heaps.size());
  for (size_t i = 0; i < heaps.size(); ++i) adopted.push_back({heaps[i], *in_use[i]});
  return adopted;
}

nb::dict NativeHeap::facts() const {
  anyccl_heap_facts facts = {};
  facts.struct_size = sizeof facts;
  check(anyccl_heap_get_facts(heap_.get(), &facts));
  nb::dict result;
  result["provider"] = facts.provider;
  result["library"] = nb::steal(PyUnicode_DecodeFSDefault(facts.library));
  result["bytes"] = facts.bytes;
  result["used"] = facts.used;
  result["signals"] = facts.signals;
  result["barriers"] = facts.barriers;
  result["lsa_first"] = facts.lsa_first;
  result["lsa_size"] = facts.lsa_size;
  result["has_multicast"] = facts.has_multicast != 0;
  result["needs_network"] = facts.needs_network != 0;
  return result;
}

nb::ndarray<nb::array_api> NativeHeap::allocate(const std::vector<size_t>& shape, uint8_t dlpack_code,
                                                uint8_t bits) const {
  void* data = nullptr;
  check(anyccl_heap_alloc(heap_.get(), bytes_of("zeros", shape, bits), &data));
  return {data,    shape.size(),           shape.data(), nb::find(this),
          nullptr, {dlpack_code, bits, 1}, device_.type, device_.ordinal};
}

nb::object NativeHeap::peer(nb::handle local, int rank) const {
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(local, array, false)) throw nb::type_error("peer: expected an array from this heap's `zeros`");
  if (array.size() == 0) return nb::borrow(local);
  void* data = nullptr;
  check(anyccl_heap_peer_pointer(heap_.get(), array.data(), rank, &data));
  if (data == nullptr) return nb::none();
  const std::vector<size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return nb::cast(nb::ndarray<nb::array_api>(data, shape.size(), shape.data(), nb::find(this), array.stride_ptr(),
                                             array.dtype(), device_.type, device_.ordinal));
}

uintptr_t NativeHeap::context(nb::handle stream) const {
  void* const handle = device_.stream_for(nb::none(), stream);
  void* address = nullptr;
  check(anyccl_heap_context(heap_.get(), handle, &address));
  return reinterpret_cast<uintptr_t>(address);
}

void NativeHeap::prepare_module(uintptr_t module) const {
  without_gil([&] { check(anyccl_heap_prepare_module(heap_.get(), reinterpret_cast<void*>(module))); });
}

void NativeHeap::check_grid(uintptr_t function, size_t blocks, int threads, size_t shared_bytes) const {
  without_gil([&] {
    check(anyccl_heap_check_grid(heap_.get(), reinterpret_cast<void*>(function), blocks, threads, shared_bytes));
  });
}

}  // namespace anyccl::python

#include "runtime/backends/hybrid/hybrid_backend.hpp"

#include <algorithm>

#include "runtime/core/log.hpp"

namespace anyccl::runtime::hybrid {
namespace {

constexpr const char* kCallerPrefersLibrary = "the caller prefers the library";

}  // namespace

void HybridBackend::set_table(const Table& table) {
  routing_.table = table;
  direct_->set_thresholds(table.settings + "," + overrides_);
  if (!has_sent_on_any_rank()) takes_messages_ = table.takes_messages;
}

bool HybridBackend::has_sent_on_any_rank() {
  Agreement agreement(node(), "choosing the route of messages");
  return std::ranges::max(agreement.gather([&] { return has_sent_ ? 1 : 0; })) != 0;
}

Buffers HybridBackend::buffers_of(const Call& call) const {
  // A rank whose own part is empty may pass no buffer, and so could not tell the kind of the others'.
  if (call.uneven != nullptr || direct::is_made_of_messages(call.kind)) return Buffers::ordinary;
  const bool is_symmetric = direct_->is_symmetric(call);
  // Format 1 knew only these two kinds.
  if (routing_.table.format == 1) return is_symmetric ? Buffers::symmetric : Buffers::ordinary;
  // In a broadcast, only the output is used on all ranks.
  const void* const buffer = traits(call.kind).in.users == detail::Users::everyone ? call.in : call.out;
  for (const std::weak_ptr<const Region>& known : windows_) {
    if (const std::shared_ptr<const Region> window = known.lock(); window && window->holds(buffer, 1))
      return Buffers::window;
  }
  if (is_symmetric) return Buffers::symmetric;
  return vendor_->is_registered(buffer) ? Buffers::registered : Buffers::ordinary;
}

bool HybridBackend::needs_direct(const Call& call) const {
  return routing_.deterministic && depends_on_order(call.kind, call.dtype, call.op);
}

bool HybridBackend::prefers_direct(const Call& call, Buffers buffers) const {
  if (needs_direct(call)) return true;
  if (direct::is_made_of_messages(call.kind)) return takes_messages_;
  const uint64_t classes = routing_.table.classes(call.kind, buffers, elements_of(call));
  return (classes >> class_of(larger_buffer(call, node().size())) & 1) != 0;
}

// Making the workspace waits for all ranks. A group must not wait, because a peer may first need another of its calls.
// Ranks may group their calls differently, so the first rank to reach a call decides for all.
//
// The calls that would have used the workspace are numbered. The shared word holds twice the number of the newest one
// that is decided, plus 1 if that one makes the workspace, after which the word never changes. So a rank that is behind
// knows that all earlier calls went to `vendor`.
bool HybridBackend::makes_workspace(bool can_wait) {
  const uint64_t number = ++calls_without_workspace_;
  std::atomic<uint64_t>& word = node().header().workspace_decision;
  uint64_t decided = word.load();
  while (decided % 2 == 0 && decided / 2 < number) {
    if (word.compare_exchange_weak(decided, 2 * number + (can_wait ? 1 : 0))) return can_wait;
  }
  return decided % 2 == 1 && decided / 2 <= number;
}

QueuedBackend& HybridBackend::route(const Call& call, bool is_grouped) {
  return route_by(call, prefers_direct(call, buffers_of(call)), !is_grouped);
}

QueuedBackend& HybridBackend::route_by(const Call& call, bool prefers_direct, bool can_wait) {
  if (prefers_direct && !direct_->has_workspace() && !why_given_up_ && !is_point_to_point(call.kind)) {
    const Gpu::Scope scope(gpu());
    if (makes_workspace(can_wait && !is_capturing(call.stream))) return *this;
  }
  has_sent_ |= direct::is_made_of_messages(call.kind);
  return prefers_direct && direct_->has_workspace() ? *direct_ : *vendor_;
}

// A program's buffers may be registered on some ranks only, so where they lie has no say here.
//
// The first collective makes the workspace whichever way it goes. The library waits for all ranks in that one too,
// whereas a program may count on a later one to return at once.
QueuedBackend::InterceptedRoute HybridBackend::route_intercepted(const Call& call, anyccl_preference preference,
                                                                 bool can_wait) {
  const bool may_choose = preference != ANYCCL_PREFER_LIBRARY;
  if (!may_choose) vendor_->route_intercepted(call, preference, can_wait);
  if (!may_choose && direct::is_made_of_messages(call.kind)) return {vendor_.get(), kCallerPrefersLibrary};
  const Buffers buffers = preference == ANYCCL_PREFER_FASTER_REGISTERED ? Buffers::registered : Buffers::ordinary;
  const bool prefers = may_choose && (preference == ANYCCL_PREFER_DIRECT || prefers_direct(call, buffers));
  const bool is_first = call.count != 0 && !is_point_to_point(call.kind) && !std::exchange(has_had_collective_, true);
  QueuedBackend& backend = route_by(call, prefers || is_first, can_wait);
  if (prefers && &backend != vendor_.get()) return {&backend, nullptr};
  owes_workspace_ |= &backend == this;
  return {vendor_.get(), may_choose ? why_not_direct(call, prefers) : kCallerPrefersLibrary};
}

void HybridBackend::settle_workspace() {
  if (!std::exchange(owes_workspace_, false) || direct_->has_workspace() || why_given_up_) return;
  const Gpu::Scope scope(gpu());
  make_workspace();
}

const char* HybridBackend::why_not_direct(const Call& call, bool prefers_direct) const {
  if (why_given_up_) return why_given_up_->c_str();
  if (direct::is_made_of_messages(call.kind) && routing_.table.takes_messages)
    return "a message came before anyccl's kernels had their memory";
  if (!prefers_direct) return kLibraryIsFaster;
  return "anyccl's kernels take their memory only in a call outside captures and mixed groups, and none had come yet";
}

// The call is on record by now, so a peer that has made another one is named at once.
QueuedBackend::InterceptedRoute HybridBackend::settle_route(const Call& call) {
  if (!direct_->has_workspace() && !why_given_up_) make_workspace();
  has_sent_ |= direct::is_made_of_messages(call.kind);
  if (!why_given_up_ && (takes_messages_ || !direct::is_made_of_messages(call.kind))) return {direct_.get(), nullptr};
  return {vendor_.get(), why_not_direct(call, true)};
}

void HybridBackend::make_workspace() {
  if (has_sent_on_any_rank()) takes_messages_ = false;
  try {
    direct_->allocate_workspace();
  } catch (const Failure& failure) {
    node().throw_if_faulted();
    why_given_up_ = failure.what();
    if (failure.status() == ANYCCL_UNAVAILABLE) queue()->set_timeout_hint(failure.what());
    log_line(base::concat("using only the vendor back end: ", failure.what()));
  }
}

// The library takes a heap's memory anywhere, so by default our kernels must not need the ranks to pass the same
// places.
void HybridBackend::on_heap_created(const std::shared_ptr<const Region>& region) {
  const bool is_window = !windows_.empty() && windows_.back().lock() == region;
  if (!routing_.is_default || region->has_symmetric_calls || is_window) return direct_->on_heap_created(region);
  dynamic_cast<HeapObserver&>(*vendor_).on_heap_created(region);
}

std::shared_ptr<Region> HybridBackend::open_window(Agreement& agreement, size_t bytes) {
  std::shared_ptr<Region> window = dynamic_cast<WindowProvider&>(*vendor_).open_window(agreement, bytes);
  std::erase_if(windows_, [](const std::weak_ptr<const Region>& known) { return known.expired(); });
  windows_.emplace_back(window);
  return window;
}

std::unique_ptr<Backend> make_backend(std::unique_ptr<Backend>& library, const Routing& routing,
                                      const std::string& overrides) {
  auto& vendor = dynamic_cast<QueuedBackend&>(*library);
  // One thread may drive several ranks of a process, and so cannot wait for them all in the first one's call.
  bool shares_a_process = false;
  vendor.node().peers().for_each([&](size_t member) { shares_a_process |= vendor.node().shares_process(member); });
  Agreement agreement(vendor.node(), "starting the direct back end");
  const bool waits =
      routing.is_default && std::ranges::max(agreement.gather([&] { return shares_a_process ? 1 : 0; })) == 0;
  // With one channel for all graphs, the ranks need not capture on corresponding streams.
  const std::string settings = (routing.is_default ? "streams=1," : "") + routing.table.settings + "," + overrides;
  auto kernels = direct::make_backend(vendor.shared_node(), *vendor.gpu(), settings, vendor.queue(),
                                      waits ? direct::WithWorkspace::no : direct::WithWorkspace::yes);
  return std::make_unique<HybridBackend>(checked_cast<QueuedBackend>(std::move(library)), std::move(kernels), routing,
                                         overrides);
}

}  // namespace anyccl::runtime::hybrid

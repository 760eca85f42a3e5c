#include "drop_in/library/communicator.hpp"

#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/environment.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "drop_in/library/report.hpp"
#include "drop_in/offered_channel.hpp"

namespace anyccl::drop_in {
namespace {

std::mutex state_mutex;
std::mutex table_mutex;

// It is never destroyed, because the GPU's driver is gone by the time the process's last destructors run.
std::unordered_map<void*, std::shared_ptr<Communicator>>& table() {
  static auto* const communicators = new std::unordered_map<void*, std::shared_ptr<Communicator>>;
  return *communicators;
}

int unlocked_async_error(void* handle, int* state) {
  return pass_on([&] { return ANYCCL_REAL_AS(ncclCommGetAsyncError, int (*)(void*, int*))(handle, state); });
}

}  // namespace

// As in NCCL, a variable takes precedence over the config.
Settings Settings::configured(const CommConfig* config) const {
  Settings settings = config != nullptr ? Settings() : *this;
  if (config != nullptr && config->size >= offsetof(CommConfig, net_name))
    settings.max_blocks = std::max(config->max_blocks, 0);
  if (config != nullptr && config->size >= sizeof(CommConfig))
    settings.wants_no_blocks = (config->block_policy & kZeroBlocksPolicy) != 0;
  if (config != nullptr) settings.is_blocking = config->blocking != 0;
  const std::string blocking = base::environment("NCCL_COMM_BLOCKING").value_or("");
  if (blocking == "0" || blocking == "1") settings.is_blocking = blocking == "1";
  const int max_blocks = base::parse_number<int>(base::environment("NCCL_MAX_CTAS").value_or("")).value_or(0);
  if (max_blocks > 0) settings.max_blocks = max_blocks;
  if (const std::optional<std::string> policy = base::environment("NCCL_CTA_POLICY")) {
    settings.wants_no_blocks = (base::parse_number<int>(*policy).value_or(0) & kZeroBlocksPolicy) != 0 ||
                               base::lower_case(*policy).find("zero") != std::string::npos;
  }
  return settings;
}

Communicator::Communicator(Identity identity, std::string why_unattached)
    : identity_(std::move(identity)), why_unattached_(std::move(why_unattached)) {}

Communicator::Communicator(Identity identity, RollCall& roll_call, const std::atomic<bool>& cancelled)
    : identity_(std::move(identity)),
      guard_(std::make_shared<FaultGuard>()),
      roll_call_(&roll_call),
      cancelled_(&cancelled) {
  anyccl_options options = ANYCCL_OPTIONS_INIT;
  options.nccl_comm = identity_.handle;
  options.library = real_path();
  options.id = identity_.key.c_str();
  options.interrupted = is_interrupted;
  options.interrupted_context = this;
  if (prefers_direct_ && identity_.local_ranks.empty()) options.backend = "hybrid";
  if (identity_.settings.wants_no_blocks && !wants_fixed_bits()) options.backend = "vendor";
  const int max_blocks = identity_.settings.max_blocks;
  const std::vector<int>& local = identity_.local_ranks;
  const anyccl_status status =
      local.empty() ? runtime().comm_attach(&options, max_blocks, &attached_)
                    : runtime().comm_attach_on_host(&options, max_blocks, local.data(), local.size(), &attached_);
  if (status != ANYCCL_OK) throw std::runtime_error(runtime().last_error());
  roll_call_ = nullptr;
  if (const std::optional<anyccl_channel> channel = offered_channel()) runtime().comm_set_channel(attached_, &*channel);
  // If a fault has come first, nothing is queued yet, and the first call will return it.
  runtime().comm_set_fault_handler(attached_, FaultGuard::handle, guard_.get());
}

Communicator::~Communicator() {
  if (attached_ == nullptr) return;
  runtime().comm_set_fault_handler(attached_, nullptr, nullptr);
  runtime().comm_destroy(attached_);
}

int Communicator::is_interrupted(void* context) try {
  const auto& self = *static_cast<Communicator*>(context);
  return self.roll_call_ != nullptr && (self.cancelled_->load() || self.roll_call_->has_lost_a_rank()) ? 1 : 0;
} catch (const std::exception&) {
  return 1;
}

// Making a window is collective, so all ranks know of it. Whether a call's buffers lie in one, they may not agree.
anyccl_preference Communicator::preference() const {
  if (prefers_direct_) return ANYCCL_PREFER_DIRECT;
  return has_window_.load(std::memory_order_relaxed) ? ANYCCL_PREFER_FASTER_REGISTERED : ANYCCL_PREFER_FASTER;
}

int Communicator::collect(anyccl_status status) {
  if (status == ANYCCL_OK) return kSuccess;
  guard_->note_collected();
  return report_error(status, runtime().last_error());
}

int Communicator::fault() { return attached_ != nullptr ? collect(runtime().comm_known_fault(attached_)) : kSuccess; }

int Communicator::asked_for_fault() {
  if (attached_ != nullptr) guard_->note_asked();
  return fault();
}

int Communicator::look_for_dead_ranks() {
  return attached_ != nullptr ? collect(runtime().comm_status(attached_)) : kSuccess;
}

int Communicator::await_calls() { return attached_ != nullptr ? collect(runtime().comm_finish(attached_)) : kSuccess; }

void Communicator::stop() {
  if (attached_ == nullptr) return;
  guard_->note_collected();
  // If the program gives up on a call, as PyTorch does at its own deadline, this names the ranks that it waited for.
  const bool had_fault = has_fault();
  if (runtime().comm_stop(attached_) != ANYCCL_OK && !had_fault) say_once(runtime().last_error());
}

void Communicator::report_arrivals() {
  const char* text = "";
  if (attached_ == nullptr || !identity_.speaks || !is_reporting()) return;
  if (runtime().comm_arrivals(attached_, &text) != ANYCCL_OK || *text == '\0') return;
  if (const uint64_t hash = base::hash_text(text); reported_arrivals_.exchange(hash) != hash)
    note_arrivals(identity_.key, base::concat(identity_.size, " ranks: ", text));
}

void Communicator::mark_ended() {
  const std::lock_guard lock(state_mutex);
  has_ended_ = true;
}

int Communicator::real_state() const {
  const std::lock_guard lock(state_mutex);
  int state = kInvalidUsage;
  const int result = has_ended_ ? kSuccess : unlocked_async_error(identity_.handle, &state);
  return result != kSuccess ? result : state;
}

int real_async_error(void* handle, int* state) {
  const std::lock_guard lock(state_mutex);
  return unlocked_async_error(handle, state);
}

std::shared_ptr<Communicator> find_communicator(void* handle) {
  const std::lock_guard lock(table_mutex);
  const auto found = table().find(handle);
  return found != table().end() ? found->second : nullptr;
}

// In both of these, an old entry is destroyed only after the mutex has been released.
void add_communicator(std::shared_ptr<Communicator> communicator) {
  const std::lock_guard lock(table_mutex);
  table()[communicator->identity().handle].swap(communicator);
}

void remove_communicator(void* handle) {
  std::unique_lock lock(table_mutex);
  const auto old = table().extract(handle);
  lock.unlock();
  if (old) old.mapped()->report_arrivals();
  flush_report();
}

// The mutex is held throughout, so that a communicator is never destroyed on this thread.
void note_arrivals_of_all() {
  const std::lock_guard lock(table_mutex);
  for (const auto& [handle, communicator] : table()) communicator->report_arrivals();
}

bool wants_direct() {
  return base::lower_case(base::trim(base::environment("ANYCCL_BACKEND").value_or(""))) == "direct";
}

bool wants_fixed_bits() {
  // libanyccl refuses any value but 0 and 1, and the reductions must then not run unchecked.
  static const bool kWants = base::environment("ANYCCL_DETERMINISTIC").value_or("0") != "0";
  return kWants;
}

}  // namespace anyccl::drop_in

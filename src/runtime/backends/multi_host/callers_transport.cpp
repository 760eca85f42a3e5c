#include "runtime/backends/multi_host/callers_transport.hpp"

#include <cstring>

#include "base/stopwatch.hpp"
#include "runtime/core/settings.hpp"

namespace anyccl::runtime::multi_host {
namespace {

// A rank closes its connections after any fault. So a lost connection counts only if no notice explains it this soon.
constexpr auto kWaitForNotice = std::chrono::milliseconds(250);

using NoticeBytes = std::array<std::byte, ANYCCL_NOTICE_BYTES>;
static_assert(sizeof(FaultRecord) <= sizeof(NoticeBytes));

class CallersTransport final : public Transport {
 public:
  explicit CallersTransport(const anyccl_transport& functions) : functions_(functions), name_(functions.name) {}
  CallersTransport(const CallersTransport&) = delete;
  CallersTransport& operator=(const CallersTransport&) = delete;
  ~CallersTransport() override {
    if (functions_.release != nullptr) functions_.release(functions_.context);
  }

  const char* backend_name() const override { return "transport"; }
  std::string library_name() const override { return name_; }
  void serve(const std::shared_ptr<NodeGroup>& node) override { rank_ = node->info().rank; }

  Request send(const void* data, size_t bytes, int peer, Tag tag) override {
    return post(true, const_cast<void*>(data), bytes, peer, tag);
  }
  Request receive(void* data, size_t capacity, int peer, Tag tag) override {
    return post(false, data, capacity, peer, tag);
  }

  bool is_done(Request& request) override {
    if (has_failed_to_post_) {
      throw Failure(ANYCCL_ABORTED,
                    base::concat("the communicator is aborted: rank ", rank_,
                                 " was interrupted, or could not start a message through ", name_),
                    {rank_});
    }
    const int state = functions_.test(functions_.context, request.handle);
    if (state >= 0) return state > 0;
    if (!since_loss_) since_loss_.emplace();
    if (since_loss_->read() < kWaitForNotice) return false;
    throw Failure(ANYCCL_PEER_LOST,
                  base::concat("lost rank ", request.peer, ": rank ", rank_, "'s connection to it through ", name_,
                               " has closed, so it has exited, has been killed or has left the communicator"),
                  {request.peer});
  }

  void send_fault(const Failure& fault, const std::vector<int>& peers) override {
    if (peers.empty()) return;
    FaultRecord record{};
    write_fault(fault, record);
    NoticeBytes notice{};
    std::memcpy(notice.data(), &record, sizeof record);
    functions_.send_notice(functions_.context, notice.data(), peers.data(), peers.size());
  }

  std::optional<Failure> poll_fault() override {
    NoticeBytes notice;
    if (functions_.poll_notice(functions_.context, notice.data()) == 0) return std::nullopt;
    FaultRecord record;
    std::memcpy(&record, notice.data(), sizeof record);
    return read_fault(record);
  }

  std::vector<int> take_back(std::vector<Request> /*requests*/, bool /*use_callers_memory*/,
                             const std::shared_ptr<const void>& /*memory*/) override {
    functions_.cancel(functions_.context);
    return {};
  }

 private:
  Request post(bool sends, void* data, size_t bytes, int peer, Tag tag) {
    const anyccl_message message = {posted_++, sends ? 1 : 0, peer, static_cast<int>(tag), data, bytes};
    // is_done() reports a failure, so that the peers get its notice before the messages are cancelled.
    has_failed_to_post_ = has_failed_to_post_ || functions_.post(functions_.context, &message) != 0;
    return {message.number, peer, sends, bytes};
  }

  anyccl_transport functions_;
  std::string name_;
  int rank_ = 0;
  uint64_t posted_ = 0;
  bool has_failed_to_post_ = false;
  std::optional<base::Stopwatch> since_loss_;
};

}  // namespace

std::shared_ptr<Transport> make_callers_transport(const anyccl_transport& given) {
  anyccl_transport functions{};
  copy_known_fields("transport", &given, &functions, sizeof functions, "a struct_size of sizeof(anyccl_transport)");
  if (functions.name == nullptr || functions.post == nullptr || functions.test == nullptr ||
      functions.cancel == nullptr || functions.send_notice == nullptr || functions.poll_notice == nullptr) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "comm_create_on_transport: the transport needs a name, and all functions but `release`");
  }
  return std::make_shared<CallersTransport>(functions);
}

}  // namespace anyccl::runtime::multi_host

#include "runtime/cross_host/channel.hpp"

#include <filesystem>
#include <mutex>

#include "base/error.hpp"
#include "base/files.hpp"
#include "runtime/core/settings.hpp"

namespace anyccl::runtime::cross_host {
namespace {

// NFS caches that a file is absent until it sees its folder change. All files lie in one folder, which each host
// changes in every period by writing its own.
class FolderChannel final : public Channel {
 public:
  // The program may change its working folder later.
  explicit FolderChannel(const std::string& folder) : folder_(std::filesystem::absolute(folder)) {}

  std::string name() const override { return "the folder " + folder_.string(); }
  bool outlives_ranks() const override { return true; }
  void put(const std::string& key, const std::string& value) override {
    std::filesystem::create_directories(folder_);
    base::replace_file(folder_ / key, value);
  }
  std::optional<std::string> get(const std::string& key) override {
    std::optional<std::string> value = base::read_file(folder_ / key);
    // A file that another host has just replaced is stale on NFS.
    if (!value && errno != ENOENT && errno != ESTALE) base::throw_errno("cannot read ", (folder_ / key).string());
    return value;
  }
  void remove(const std::string& key) override { std::filesystem::remove(folder_ / key); }

 private:
  std::filesystem::path folder_;
};

class CallersChannel final : public Channel {
 public:
  explicit CallersChannel(const anyccl_channel& functions) : functions_(functions), name_(functions.name) {}
  CallersChannel(const CallersChannel&) = delete;
  CallersChannel& operator=(const CallersChannel&) = delete;
  ~CallersChannel() override {
    if (functions_.release != nullptr) functions_.release(functions_.context);
  }

  std::string name() const override { return name_; }
  void put(const std::string& key, const std::string& value) override {
    call("put", functions_.put, key.c_str(), value.data(), value.size());
  }
  std::optional<std::string> get(const std::string& key) override {
    std::optional<std::string> value;
    const auto take = [](void* taker, const void* bytes, size_t count) {
      static_cast<std::optional<std::string>*>(taker)->emplace(static_cast<const char*>(bytes), count);
    };
    call("get", functions_.get, key.c_str(), take, &value);
    return value;
  }
  void remove(const std::string& key) override { call("remove", functions_.remove, key.c_str()); }

 private:
  template <class Function, class... Arguments>
  void call(const char* name, Function function, Arguments... arguments) {
    const std::lock_guard lock(mutex_);
    if (const int result = function(functions_.context, arguments...))
      fail(ANYCCL_SYSTEM_ERROR, "its `", name, "` returned ", result);
  }

  anyccl_channel functions_;
  std::string name_;
  std::mutex mutex_;
};

}  // namespace

std::shared_ptr<Channel> make_folder_channel(const std::string& folder) {
  return std::make_shared<FolderChannel>(folder);
}

std::shared_ptr<Channel> make_callers_channel(const anyccl_channel& given) {
  anyccl_channel functions{};
  copy_known_fields("channel", &given, &functions, sizeof functions, "a struct_size of sizeof(anyccl_channel)");
  if (functions.name == nullptr || functions.put == nullptr || functions.get == nullptr || functions.remove == nullptr)
    fail(ANYCCL_INVALID_ARGUMENT, "comm_set_channel: the channel needs a name, and all functions but `release`");
  return std::make_shared<CallersChannel>(functions);
}

}  // namespace anyccl::runtime::cross_host

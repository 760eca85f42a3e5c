#include <cstdlib>
#include <cstring>

#include "runtime/core/failure.hpp"
#include "runtime/gpu/device.hpp"

namespace anyccl::runtime {
namespace {

class HostDevice final : public Device {
 public:
  const std::string& name() const override { return name_; }

  void* allocate(size_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes) != 0) fail(ANYCCL_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes");
    return memory;
  }
  void free(void* memory) noexcept override { std::free(memory); }
  void copy(void* to, const void* from, size_t bytes, void* /*stream*/) override { std::memmove(to, from, bytes); }
  void* create_stream() override { return nullptr; }
  void destroy_stream(void* /*stream*/) noexcept override {}

 private:
  std::string name_ = "cpu";
};

}  // namespace

Device& host_device() {
  static auto* const device = new HostDevice;
  return *device;
}

}  // namespace anyccl::runtime

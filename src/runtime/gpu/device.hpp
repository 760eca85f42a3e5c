#pragma once

#include <cstddef>
#include <string>

namespace anyccl::runtime {

class Gpu;

// Memory and streams, of the host or of one GPU. Devices live as long as the process.
class Device {
 public:
  virtual ~Device() = default;

  // Returns a name such as "cpu", "cuda:0" or "hip:0".
  virtual const std::string& name() const = 0;
  virtual Gpu* as_gpu() { return nullptr; }

  virtual void* allocate(size_t bytes) = 0;
  virtual void free(void* memory) noexcept = 0;
  virtual void copy(void* to, const void* from, size_t bytes, void* stream) = 0;
  virtual void* create_stream() = 0;
  virtual void destroy_stream(void* stream) noexcept = 0;
};

Device& host_device();

}  // namespace anyccl::runtime

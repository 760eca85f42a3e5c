// Turns Python's arrays into pointers, counts and types that the C API can take.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyccl/anyccl.hpp"
#include "python/dlpack.hpp"

namespace anyccl::python {

namespace nb = nanobind;

// Returns a function of the module anyccl._arrays, which handles the differences between frameworks.
nb::object array_helper(const char* name);

[[noreturn]] void refuse(const char* function, const std::string& why, anyccl_status status = ANYCCL_INVALID_ARGUMENT);

// Reads one attribute of a dataclass of settings, and refuses a value that does not convert to `Value`.
template <class Value>
Value setting(const char* function, nb::handle settings, const char* name) {
  Value value{};
  if (!nb::try_cast(settings.attr(name), value))
    refuse(function, std::string("`") + name + "` cannot be " + nb::repr(settings.attr(name)).c_str());
  return value;
}

size_t bytes_of(const char* function, const std::vector<size_t>& shape, uint8_t bits);

// The device that an array or a communicator is on, in DLPack's terms.
struct ArrayDevice {
  dlpack::DeviceType type = dlpack::kCpu;
  int ordinal = 0;

  static ArrayDevice named(const std::string& device);
  std::string name() const;
  bool on_gpu() const { return type != dlpack::kCpu; }
  // Returns the driver's handle for `stream`, which is a framework's stream, a handle, or None. None stands for the
  // current stream of PyTorch or CuPy, if `array` is None or belongs to one of them, and else for the null stream.
  void* stream_for(nb::handle array, nb::handle stream) const;
  // Asks a framework for its current stream on this device.
  void* work_stream(const dlpack::ExchangeApi& api) const;
  bool operator==(const ArrayDevice&) const = default;
};

// Returns the exchange API of the array's framework if only that tells its current stream, and otherwise null.
const dlpack::ExchangeApi* stream_source(nb::handle array);

// Describes an array's element as `parts` numbers of one of anyccl's types: a complex number is two floats, for
// example. An element that has no such form is moved as bytes.
struct Element {
  enum class Kind { number, boolean, complex, opaque };

  Kind kind = Kind::opaque;
  anyccl_dtype dtype = ANYCCL_U8;
  size_t parts = 1;

  size_t bytes() const { return parts * anyccl_dtype_size(dtype); }
  // Returns the operator that has the effect of `op` when it is applied to the parts, and throws if there is none.
  anyccl_op translate(const char* function, anyccl_op op) const;
  bool operator==(const Element&) const = default;
};

// The memory of a Python array, which stays valid for as long as this object lives. The GIL must be held to construct
// and to destroy it.
class Array {
 public:
  // For an array on a GPU, `stream` is the stream on which it will be used.
  Array(const char* function, const char* name, nb::handle object, void* stream);

  Output view() const { return {data, count * element.parts, element.dtype}; }

  void* data = nullptr;
  size_t count = 0;
  Element element;
  ArrayDevice device;
  bool contiguous = true;  // Whether the elements lie in C order, with no gaps.
  bool writable = true;

 private:
  bool read_buffer(const char* function, const char* name, nb::handle object);
  bool read_exchange_api(nb::handle object, void* stream);
  void read_capsule(const char* function, nb::handle object, void* stream);
  void read_tensor(const dlpack::Tensor& tensor);
  template <class Integer>
  void read_layout(int dimensions, const Integer* shape, const Integer* strides, Integer unit);

  struct ReleaseBuffer {
    void operator()(Py_buffer* buffer) const;
  };
  std::unique_ptr<Py_buffer, ReleaseBuffer> buffer_;
  nb::object owner_;
};

enum class Access { read, write };

// An array as the argument of a call. If the array is not contiguous, the call works on a contiguous copy.
class Operand {
 public:
  Operand(const char* function, const char* name, nb::handle object, Access access, ArrayDevice device, void* stream);

  const Array& array() const { return array_; }
  // Copies the results from the contiguous copy, if there is one, to the original. Call it once the call has run or has
  // been queued.
  void write_back() const;
  // Whether both are copies of one output array, so that writing one back would overwrite the results of the other.
  bool clashes_with(const Operand& other) const {
    return copied_from_ != nullptr && copied_from_ == other.copied_from_;
  }

 private:
  Array array_;
  nb::object original_;
  nb::object copy_;
  void* copied_from_ = nullptr;
  void* stream_;
};

}  // namespace anyccl::python

// Python's arrays as memory that a call can use.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anyccl/anyccl.hpp"
#include "python/dlpack.hpp"

namespace anyccl::python {

namespace nb = nanobind;

// A function of anyccl._arrays, which knows the frameworks.
nb::object array_helper(const char* name);

[[noreturn]] void refuse(const char* function, const std::string& why, anyccl_status status = ANYCCL_INVALID_ARGUMENT);

// An attribute of one of the package's dataclasses of settings.
template <class Value>
Value setting(const char* function, nb::handle settings, const char* name) {
  Value value{};
  if (!nb::try_cast(settings.attr(name), value))
    refuse(function, std::string("`") + name + "` cannot be " + nb::repr(settings.attr(name)).c_str());
  return value;
}

size_t bytes_of(const char* function, const std::vector<size_t>& shape, uint8_t bits);

struct Place {
  dlpack::DeviceType type = dlpack::kCpu;
  int ordinal = 0;

  static Place named(const std::string& device);
  std::string name() const;
  bool on_gpu() const { return type != dlpack::kCpu; }
  // `stream` is None (the current one of the framework of `array`, which may be None too), a handle, or a stream.
  void* stream_for(nb::handle array, nb::handle stream) const;
  bool operator==(const Place&) const = default;
};

// An array's element, as `parts` numbers of one of anyccl's types. What has no such form is moved as bytes.
struct Element {
  enum class Kind { number, boolean, complex, opaque };

  Kind kind = Kind::opaque;
  anyccl_dtype dtype = ANYCCL_U8;
  size_t parts = 1;

  size_t bytes() const { return parts * anyccl_dtype_size(dtype); }
  // The operator on the parts that does `op` on the elements.
  anyccl_op translate(const char* function, anyccl_op op) const;
  bool operator==(const Element&) const = default;
};

// Where an object keeps its elements. They stay there for as long as this lives. It needs the GIL throughout.
class Array {
 public:
  // `stream` is the one on which a GPU's array will be used.
  Array(const char* function, const char* name, nb::handle object, void* stream);

  Output view() const { return {data, count * element.parts, element.dtype}; }

  void* data = nullptr;
  size_t count = 0;
  Element element;
  Place place;
  bool contiguous = true;  // In C order.
  bool writable = true;

 private:
  bool read_buffer(const char* function, const char* name, nb::handle object);
  bool read_exchange_api(nb::handle object);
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

// An argument of a call. One that is not contiguous is replaced by a copy that is.
class Operand {
 public:
  Operand(const char* function, const char* name, nb::handle object, Access access, Place place, void* stream);

  const Array& array() const { return array_; }
  // Once the call has run, or is queued: brings the results to where they belong.
  void write_back() const;
  // Each would undo the results of the other.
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

#include "python/array.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <string_view>

namespace anyccl::python {
namespace {

using dlpack::Code;

struct KnownType {
  Code code;
  anyccl_dtype dtype;
  std::string_view ml_dtypes_name{};
};

constexpr std::array<KnownType, 12> kKnownTypes = {{
    {Code::Float, ANYCCL_F32},
    {Code::Float, ANYCCL_F64},
    {Code::Float, ANYCCL_F16},
    {Code::Bfloat, ANYCCL_BF16, "bfloat16"},
    {Code::Int, ANYCCL_I64},
    {Code::Int, ANYCCL_I32},
    {Code::Int, ANYCCL_I8},
    {Code::UInt, ANYCCL_U64},
    {Code::UInt, ANYCCL_U32},
    {Code::UInt, ANYCCL_U8},
    {Code::Float8_E4M3FN, ANYCCL_F8E4M3, "float8_e4m3fn"},
    {Code::Float8_E5M2, ANYCCL_F8E5M2, "float8_e5m2"},
}};

Element opaque(size_t bytes) { return {Element::Kind::opaque, ANYCCL_U8, bytes}; }

Element element_of(Code code, size_t bytes) {
  if (code == Code::Bool && bytes == 1) return {Element::Kind::boolean, ANYCCL_U8, 1};
  const size_t parts = code == Code::Complex ? 2 : 1;
  for (const KnownType& known : kKnownTypes) {
    if (known.code == (parts == 2 ? Code::Float : code) && anyccl_dtype_size(known.dtype) * parts == bytes)
      return {parts == 2 ? Element::Kind::complex : Element::Kind::number, known.dtype, parts};
  }
  return opaque(bytes);
}

// `format` is in the notation of Python's struct module.
Element element_of(std::string_view format, size_t bytes) {
  constexpr std::string_view kNativeOrder = std::endian::native == std::endian::little ? "@=^<" : "@=^>!";
  const auto among = [](std::string_view letters, char letter) { return letters.find(letter) != letters.npos; };
  if (!format.empty() && among(kNativeOrder, format[0])) format.remove_prefix(1);
  if (format.size() == 2 && format[0] == 'Z') return element_of(Code::Complex, bytes);
  if (format.size() != 1) return opaque(bytes);
  if (among("fde", format[0])) return element_of(Code::Float, bytes);
  if (among("bhilqn", format[0])) return element_of(Code::Int, bytes);
  if (among("BHILQNc", format[0])) return element_of(Code::UInt, bytes);
  return format[0] == '?' ? element_of(Code::Bool, bytes) : opaque(bytes);
}

bool holds_objects(std::string_view format) {
  bool in_field_name = false;
  return std::ranges::any_of(format, [&](char letter) {
    in_field_name ^= letter == ':';
    return letter == 'O' && !in_field_name;
  });
}

struct ArrayType {
  const dlpack::ExchangeApi* api = nullptr;
  bool is_pytorchs = false;
  bool may_wrap = false;         // The type is a tensor subclass that may have no memory of its own.
  bool asks_for_stream = false;  // Only `api` tells the framework's current stream.
};

ArrayType read_type(nb::handle object) {
  const nb::object capsule = nb::getattr(object.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return {};
  const auto* api = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->version.major != dlpack::kMajorVersion) api = api->older;
  if (api == nullptr || api->describe == nullptr) return {};
  const bool has_known_streams = nb::cast<bool>(array_helper("has_known_streams")(object));
  // Without its stream, only __dlpack__ can order a framework's work before ours.
  if (!has_known_streams && api->current_work_stream == nullptr && nb::hasattr(object, "__dlpack__")) return {};
  return {api, nb::hasattr(object.type(), "is_neg"), nb::cast<bool>(array_helper("may_wrap")(object)),
          !has_known_streams && api->current_work_stream != nullptr};
}

ArrayType type_of(nb::handle object) {
  static auto* const known = new std::map<PyObject*, ArrayType>;
  if (const auto entry = known->find(object.type().ptr()); entry != known->end()) return entry->second;
  const ArrayType type = read_type(object);
  return (*known)[object.type().inc_ref().ptr()] = type;
}

std::string quoted(const char* name) { return std::string("`") + name + "`"; }

}  // namespace

nb::object array_helper(const char* name) {
  static const nb::handle module = nb::module_::import_("anyccl._arrays").release();
  return module.attr(name);
}

void refuse(const char* function, const std::string& why, anyccl_status status) {
  throw Error(status, std::string(function) + ": " + why);
}

size_t bytes_of(const char* function, const std::vector<size_t>& shape, uint8_t bits) {
  size_t bytes = bits / 8U;
  for (const size_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) refuse(function, "the size overflows");
  }
  return bytes;
}

ArrayDevice ArrayDevice::named(const std::string& device) {
  const size_t colon = device.find(':');
  if (colon == std::string::npos) return {};
  return {device.starts_with("hip") ? dlpack::kRocm : dlpack::kCuda, std::stoi(device.substr(colon + 1))};
}

std::string ArrayDevice::name() const {
  if (type == dlpack::kCpu) return "cpu";
  if (type != dlpack::kCuda && type != dlpack::kRocm) return "a device of DLPack's type " + std::to_string(type);
  return (type == dlpack::kCuda ? "cuda:" : "hip:") + std::to_string(ordinal);
}

void* ArrayDevice::stream_for(nb::handle array, nb::handle stream) const {
  if (!on_gpu()) return nullptr;
  return reinterpret_cast<void*>(nb::cast<uintptr_t>(array_helper("stream_handle")(stream, array, ordinal)));
}

void* ArrayDevice::work_stream(const dlpack::ExchangeApi& api) const {
  void* stream = nullptr;
  if (api.current_work_stream(type, ordinal, &stream) != 0) throw nb::python_error();
  return stream;
}

const dlpack::ExchangeApi* stream_source(nb::handle array) {
  if (array.is_none()) return nullptr;
  const ArrayType type = type_of(array);
  return type.asks_for_stream ? type.api : nullptr;
}

anyccl_op Element::translate(const char* function, anyccl_op op) const {
  if (kind == Kind::number) return op;
  if (kind == Kind::complex && (op == ANYCCL_SUM || op == ANYCCL_AVG)) return op;
  if (kind == Kind::boolean && op != ANYCCL_AVG) return op == ANYCCL_SUM || op == ANYCCL_MAX ? ANYCCL_MAX : ANYCCL_MIN;
  refuse(function,
         kind == Kind::opaque
             ? "this element type can be moved but not reduced; convert it to int32, int64 or a native float"
             : std::string(anyccl_op_name(op)) + " is not defined for " +
                   (kind == Kind::boolean ? "bool" : "complex numbers"),
         ANYCCL_UNSUPPORTED);
}

Array::Array(const char* function, const char* name, nb::handle object, void* stream) {
  if (read_buffer(function, name, object) || read_exchange_api(object, stream)) return;
  if (!nb::hasattr(object, "__dlpack__")) {
    const std::string why = std::string(function) + ": " + quoted(name) + " is of type " +
                            Py_TYPE(object.ptr())->tp_name + "; expected an array with DLPack or the buffer protocol";
    throw nb::type_error(why.c_str());
  }
  read_capsule(function, object, stream);
}

void Array::ReleaseBuffer::operator()(Py_buffer* buffer) const {
  PyBuffer_Release(buffer);
  delete buffer;
}

bool Array::read_buffer(const char* function, const char* name, nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  buffer_.reset(new Py_buffer());
  const auto request = [&](int flags) {
    if (PyObject_GetBuffer(object.ptr(), buffer_.get(), flags) == 0) return true;
    PyErr_Clear();
    return false;
  };
  bool has_objects = false;
  if (request(PyBUF_STRIDES | PyBUF_FORMAT)) {
    const std::string_view format = buffer_->format != nullptr ? buffer_->format : "B";
    element = element_of(format, static_cast<size_t>(buffer_->itemsize));
    has_objects = element.kind == Element::Kind::opaque && holds_objects(format);
  } else if (nb::hasattr(object, "dtype") && request(PyBUF_STRIDES)) {
    // NumPy cannot give a buffer format for the types that other packages add, such as bfloat16, so go by their names.
    const nb::object dtype = object.attr("dtype");
    const nb::str type_name(dtype.attr("type").attr("__name__"));
    const auto* known = std::ranges::find(kKnownTypes, std::string_view(type_name.c_str()), &KnownType::ml_dtypes_name);
    element = known != kKnownTypes.end() && nb::cast<bool>(dtype.attr("isnative"))
                  ? Element{Element::Kind::number, known->dtype, 1}
                  : opaque(static_cast<size_t>(buffer_->itemsize));
    has_objects = nb::cast<bool>(dtype.attr("hasobject"));
  } else {
    return false;
  }
  if (has_objects) refuse(function, quoted(name) + " holds Python objects, which mean nothing to another rank");
  data = buffer_->buf;
  writable = buffer_->readonly == 0;
  read_layout(buffer_->ndim, buffer_->shape, buffer_->strides, buffer_->itemsize);
  return true;
}

// DLPack's C exchange API is many times as fast as __dlpack__, and also accepts tensors that require a gradient.
bool Array::read_exchange_api(nb::handle object, void* stream) {
  const ArrayType type = type_of(object);
  if (type.api == nullptr) return false;
  owner_ = type.may_wrap ? array_helper("plain_tensor")(object) : nb::borrow(object);
  dlpack::Tensor tensor;
  if (type.api->describe(owner_.ptr(), &tensor) != 0) throw nb::python_error();
  read_tensor(tensor);
  // This API orders no streams. If the framework works on another stream than the call, __dlpack__ has to do that.
  if (type.asks_for_stream && device.on_gpu() && device.work_stream(*type.api) != stream) return false;
  // PyTorch negates and conjugates lazily, by setting a flag, so the memory does not hold the tensor's values. Marking
  // such a tensor as not contiguous makes the caller work on a copy.
  static const nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  if (type.is_pytorchs && (owner_.attr(is_neg)().is(Py_True) ||
                           (element.kind == Element::Kind::complex && owner_.attr("is_conj")().is(Py_True)))) {
    contiguous = false;
  }
  return true;
}

// The capsule is never marked as consumed, so its own destructor frees the tensor.
void Array::read_capsule(const char* function, nb::handle object, void* stream) {
  owner_ = array_helper("export")(object, reinterpret_cast<uintptr_t>(stream));
  if (PyCapsule_IsValid(owner_.ptr(), "dltensor") != 0) {
    writable = !nb::cast<bool>(array_helper("is_immutable")(object));
    return read_tensor(*static_cast<const dlpack::Tensor*>(PyCapsule_GetPointer(owner_.ptr(), "dltensor")));
  }
  const auto* versioned =
      static_cast<const dlpack::VersionedTensor*>(PyCapsule_GetPointer(owner_.ptr(), "dltensor_versioned"));
  if (versioned == nullptr) throw nb::python_error();
  if (versioned->version.major != dlpack::kMajorVersion)
    refuse(function, "the array has version " + std::to_string(versioned->version.major) + " of DLPack; expected 1");
  writable = (versioned->flags & (dlpack::kReadOnly | dlpack::kCopied)) == 0;
  read_tensor(versioned->tensor);
}

void Array::read_tensor(const dlpack::Tensor& tensor) {
  const size_t bits = size_t{tensor.dtype.bits} * tensor.dtype.lanes;
  if (bits % 8 != 0) throw Error(ANYCCL_UNSUPPORTED, "elements of " + std::to_string(bits) + " bits are not supported");
  element = tensor.dtype.lanes == 1 ? element_of(static_cast<Code>(tensor.dtype.code), bits / 8) : opaque(bits / 8);
  data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  device = {static_cast<dlpack::DeviceType>(tensor.device.device_type), tensor.device.device_id};
  if (device.type == dlpack::kCudaManaged) device.type = dlpack::kCuda;
  if (device.type == dlpack::kCpu || device.type == dlpack::kCudaHost || device.type == dlpack::kRocmHost) device = {};
  read_layout<int64_t>(tensor.ndim, tensor.shape, tensor.strides, 1);
}

template <class Integer>
void Array::read_layout(int dimensions, const Integer* shape, const Integer* strides, Integer unit) {
  Integer elements = 1;
  bool repeats = false;
  for (int axis = dimensions; axis-- > 0;) {
    if (strides != nullptr && shape[axis] != 1) {
      contiguous &= strides[axis] == elements * unit;
      repeats |= strides[axis] == 0;
    }
    elements *= shape[axis];
  }
  count = static_cast<size_t>(elements);
  contiguous |= count == 0;
  writable &= !repeats || count == 0;
}

Operand::Operand(const char* function, const char* name, nb::handle object, Access access, ArrayDevice device,
                 void* stream)
    : array_(function, name, object, stream), stream_(stream) {
  if (array_.device != device) {
    refuse(function, quoted(name) + " is on " + array_.device.name() + ", but the communicator is on " + device.name());
  }
  if (access == Access::write && !array_.writable) {
    refuse(function, quoted(name) + " is read-only, or a broadcast view, so it cannot take the result");
  }
  if (array_.contiguous) return;
  if (access == Access::write) copied_from_ = array_.data;
  nb::object copy = array_helper("contiguous_copy")(object, reinterpret_cast<uintptr_t>(stream));
  array_ = Array(function, name, copy, stream);
  if (access == Access::read) return;
  original_ = nb::borrow(object);
  copy_ = std::move(copy);
}

void Operand::write_back() const {
  if (copy_.is_valid()) array_helper("write_back")(original_, copy_, reinterpret_cast<uintptr_t>(stream_));
}

}  // namespace anyccl::python

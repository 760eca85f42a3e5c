"""What differs between the frameworks whose arrays we take. Only NumPy is ever imported here, and only when needed."""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from anyccl._errors import InvalidArgumentError, UnsupportedError

_CUDA, _ROCM, _CUDA_MANAGED = 2, 10, 13  # DLPack's device types.
_CUDA_DEFAULT_STREAM = 1  # DLPack forbids 0 for it.
_UINT = 1
_DLPACK_CODES = {"i": 0, "u": _UINT, "f": 2, "bfloat16": 4, "c": 5, "b": 6, "float8_e4m3fn": 10, "float8_e5m2": 12}


def _framework(name: str, class_name: str, value: object) -> Any:
    """The module `name`, if `value` is of that class of it; else None."""
    module = sys.modules.get(name)
    return module if module is not None and isinstance(value, getattr(module, class_name, ())) else None


def _torch_of(array: object) -> Any:
    return _framework("torch", "Tensor", array)


def _cupy_of(array: object) -> Any:
    return _framework("cupy", "ndarray", array)


def _is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (_CUDA, _ROCM, _CUDA_MANAGED)


def _as_numpy(array: Any) -> Any:
    import numpy

    if isinstance(array, numpy.ndarray):
        return array
    if _is_on_gpu(array):
        raise UnsupportedError(
            f"anyccl cannot make GPU arrays of the type {type(array).__name__}: pass contiguous ones, and give `out`"
        )
    try:
        return numpy.asarray(memoryview(array))
    except (TypeError, BufferError):
        if not hasattr(array, "__dlpack__"):
            raise TypeError(
                f"got a {type(array).__name__}, but expected an array with DLPack or the buffer protocol"
            ) from None
        return numpy.from_dlpack(array)


def stream_handle(stream: Any, array: Any, ordinal: int) -> int:
    """The driver's handle of `stream`. For None, that of the current stream of the framework in use."""
    if stream is None:
        return _current_stream(array, ordinal)
    if isinstance(stream, int) and stream >= 0:
        return stream
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise TypeError(f"`stream` is {stream!r}; expected a stream of PyTorch, CuPy or cuda.core, or its handle")


def _current_stream(array: Any, ordinal: int) -> int:
    torch = sys.modules.get("torch") if array is None else _torch_of(array)
    if torch is not None and torch.cuda.is_initialized() and (handle := torch._C._cuda_getCurrentRawStream(ordinal)):
        return int(handle)
    cupy = sys.modules.get("cupy") if array is None else _cupy_of(array)
    return 0 if cupy is None else int(cupy.cuda.get_current_stream(ordinal).ptr)


def _using_stream(array: Any, handle: int) -> contextlib.AbstractContextManager[Any]:
    """Makes the array's framework work on that stream."""
    stack = contextlib.ExitStack()
    if (torch := _torch_of(array)) and array.is_cuda:
        if handle != _current_stream(array, array.device.index):
            cuda = torch.cuda
            stream = cuda.ExternalStream(handle, array.device) if handle else cuda.default_stream(array.device)
            stack.enter_context(cuda.stream(stream))
    elif cupy := _cupy_of(array):
        stack.enter_context(cupy.cuda.Device(array.device.id))
        if handle != _current_stream(array, array.device.id):
            stack.enter_context(cupy.cuda.ExternalStream(handle) if handle else cupy.cuda.Stream.null)
    return stack


def may_wrap(array: Any) -> bool:
    torch = _torch_of(array)
    return torch is not None and type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def plain_tensor(tensor: Any) -> Any:
    """The tensor that has the memory, where a subclass of PyTorch's only stands for one."""
    if hasattr(tensor, "trigger_wait"):  # The result of a functional collective.
        tensor = tensor.trigger_wait()
    if may_wrap(tensor):
        raise UnsupportedError(f"a {type(tensor).__name__} has no memory of its own; pass the tensor that has")
    return tensor


def export(array: Any, stream: int) -> object:
    """A DLPack capsule. The producer orders its own pending work before that of `stream`."""
    if _torch_of(array):
        array = plain_tensor(array).detach()
    arguments = {}
    if _is_on_gpu(array):
        arguments["stream"] = stream or (0 if array.__dlpack_device__()[0] == _ROCM else _CUDA_DEFAULT_STREAM)
    try:
        return array.__dlpack__(max_version=(1, 1), **arguments)
    except TypeError:
        return array.__dlpack__(**arguments)


def is_immutable(array: object) -> bool:
    """For capsules from before DLPack 1.0, which cannot say so."""
    return type(array).__module__.startswith(("jax", "tensorflow"))


def contiguous_copy(array: Any, stream: int) -> Any:
    with _using_stream(array, stream):
        if torch := _torch_of(array):
            return torch.empty(array.shape, dtype=array.dtype, device=array.device).copy_(array.detach())
        return (array if _cupy_of(array) else _as_numpy(array)).copy(order="C")


def write_back(array: Any, copy: Any, stream: int) -> None:
    with _using_stream(array, stream):
        if torch := _torch_of(array):
            with torch.inference_mode():  # Parameters and inference tensors alike may then be written.
                array.copy_(copy)
        else:
            (array if _cupy_of(array) else _as_numpy(array))[...] = copy


def shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape if hasattr(array, "shape") else _as_numpy(array).shape)


def empty_like(array: Any, shape: Sequence[int], stream: Any) -> Any:
    """A new array of the same framework, type and device. Other objects on the host give NumPy's."""
    if stream is not None:
        with _using_stream(array, stream_handle(stream, array, 0)):
            return empty_like(array, shape, None)
    if _torch_of(array):
        return array.new_empty(shape)
    if cupy := _cupy_of(array):
        with cupy.cuda.Device(array.device.id):
            return cupy.empty(shape, array.dtype)
    import numpy

    return numpy.empty(shape, _as_numpy(array).dtype)


def allocate(
    function: str, raw: Callable[[Sequence[int], int, int], Any], shape: int | Sequence[int], dtype: Any, on_gpu: bool
) -> Any:
    """Dresses memory from `raw(shape, DLPack's type code, bits)` as an array of the framework of `dtype`."""
    extents = [int(extent) for extent in shape] if isinstance(shape, Sequence) else [int(shape)]
    if min(extents, default=0) < 0:
        raise InvalidArgumentError(f"{function}: the shape {shape} has a negative extent")
    if torch := _framework("torch", "dtype", dtype):
        count = math.prod(extents)
        memory = torch.from_dlpack(raw([max(count, 1) * dtype.itemsize], _UINT, 8))
        return memory.view(dtype)[:count].view(extents)

    import numpy

    dtype = numpy.dtype(dtype)
    code = _DLPACK_CODES.get(dtype.name, _DLPACK_CODES.get(dtype.kind))
    if dtype.hasobject or (on_gpu and (code is None or not dtype.isnative)):
        raise UnsupportedError(f"{function}: this device has no arrays of {dtype}")
    if not on_gpu:
        return numpy.ndarray(extents, dtype, raw([max(math.prod(extents) * dtype.itemsize, 1)], _UINT, 8))
    assert code is not None
    return raw(extents, code, 8 * dtype.itemsize)


def at_other_address(array: Any, move: Callable[[Any], Any]) -> Any:
    """The same kind of array at another address. `move` takes and gives an object with DLPack, or gives None."""
    if numpy := _framework("numpy", "ndarray", array):
        # As bytes, since DLPack lacks many of NumPy's types.
        memory = move(array[..., None].view(numpy.uint8))
        return None if memory is None else numpy.asarray(memory).view(array.dtype)[..., 0]
    framework = _torch_of(array) or _cupy_of(array)
    memory = move(array.detach() if _torch_of(array) else array)
    return memory if memory is None or framework is None else framework.from_dlpack(memory)

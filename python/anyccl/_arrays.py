"""Everything that differs between the array frameworks.

This module imports only NumPy, and only when it is needed. Other frameworks are used if the program has imported them.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from anyccl._errors import InvalidArgumentError, UnsupportedError

_CUDA, _ROCM, _CUDA_MANAGED = 2, 10, 13  # DLPack's device types.
_CUDA_DEFAULT_STREAM = 1  # DLPack does not allow 0 for CUDA's default stream.
_UINT = 1
_DLPACK_CODES = {"i": 0, "u": _UINT, "f": 2, "bfloat16": 4, "c": 5, "b": 6, "float8_e4m3fn": 10, "float8_e5m2": 12}


def _framework(name: str, class_name: str, value: object) -> Any:
    """Returns the module `name` if it is imported and `value` is an instance of its `class_name`, and else None."""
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
    """Returns the driver's handle of `stream`. None stands for the current stream of the array's framework."""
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
    """Returns a context in which the array's framework queues its work on the stream `handle`."""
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


def has_known_streams(array: Any) -> bool:
    """Whether `stream_handle` knows the current stream of this array's framework."""
    return bool(_torch_of(array) or _cupy_of(array))


def may_wrap(array: Any) -> bool:
    """Whether this is a tensor subclass with its own dispatch, which may have no memory of its own."""
    torch = _torch_of(array)
    return torch is not None and type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def plain_tensor(tensor: Any) -> Any:
    """Returns the tensor that holds the memory of a wrapper subclass, or raises if there is no way to get it."""
    if hasattr(tensor, "trigger_wait"):  # It is the pending result of a functional collective.
        tensor = tensor.trigger_wait()
    if may_wrap(tensor):
        raise UnsupportedError(f"a {type(tensor).__name__} has no memory of its own; pass the tensor that has")
    return tensor


def export(array: Any, stream: int) -> object:
    """Returns a DLPack capsule. The array's framework makes `stream` wait for its pending work on the array."""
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
    """Whether the array's framework forbids writing to it, which a capsule from before DLPack 1.0 cannot say."""
    return type(array).__module__.startswith(("jax", "tensorflow"))


def contiguous_copy(array: Any, stream: int) -> Any:
    with _using_stream(array, stream):
        if torch := _torch_of(array):
            return torch.empty(array.shape, dtype=array.dtype, device=array.device).copy_(array.detach())
        return (array if _cupy_of(array) else _as_numpy(array)).copy(order="C")


def write_back(array: Any, copy: Any, stream: int) -> None:
    with _using_stream(array, stream):
        if torch := _torch_of(array):
            with torch.inference_mode():  # This mode allows writing to both parameters and inference tensors.
                array.copy_(copy)
        else:
            (array if _cupy_of(array) else _as_numpy(array))[...] = copy


def shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape if hasattr(array, "shape") else _as_numpy(array).shape)


def empty_like(array: Any, shape: Sequence[int], stream: Any) -> Any:
    """Returns a new array of the same framework, type and device. For other host objects it is a NumPy array."""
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
    """Returns an array of the framework of `dtype`, whose memory comes from `raw(shape, DLPack type code, bits)`."""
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
    """Returns an array like `array` at the address that `move` chooses, or None if `move` returns None.

    `move` takes an object with DLPack, and returns another.
    """
    if numpy := _framework("numpy", "ndarray", array):
        # The array is passed as bytes, because DLPack lacks many of NumPy's types.
        memory = move(array[..., None].view(numpy.uint8))
        return None if memory is None else numpy.asarray(memory).view(array.dtype)[..., 0]
    framework = _torch_of(array) or _cupy_of(array)
    memory = move(array.detach() if _torch_of(array) else array)
    return memory if memory is None or framework is None else framework.from_dlpack(memory)

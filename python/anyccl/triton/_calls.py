"""Emits calls of the bitcode's functions while Triton compiles, and checks each argument against the manifest."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import triton.language as tl

from anyccl.triton._bitcode import BITCODE

Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBERS = {"int32_t": tl.int32, "uint32_t": tl.uint32, "uint64_t": tl.uint64, "Address": tl.uint64}
# These functions report no errors and read nothing that changes, so Triton may move and merge their calls.
_PURE = {"rank", "size", "world_rank", "reachable"}
# Later loads must not move above these calls. Triton's prefetching and scheduling respect only Triton's own barriers,
# so one of those follows each call.
_ACQUIRING = {"wait", "barrier", "await_arrivals", "all_reduce", "get", "fence", "quiet", "reset_signal"}


class KernelHeap(NamedTuple):
    """The argument that a kernel gets in place of an `anyccl.Heap`. All fields but the context are constants."""

    context: int
    features: tl.constexpr
    size: tl.constexpr
    # This hash enters Triton's cache key, which otherwise covers neither our Python code nor, on AMD, the bitcode's
    # content.
    revision: tl.constexpr


def primitive(function: Function) -> Function:
    """Makes a function callable from kernels. Triton passes it `_semantic`, and `_generator` if it takes that."""
    return cast(Function, tl.core.builtin(function))


def constant(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def describe(value: Any) -> str:
    if not isinstance(value, tl.tensor):
        return repr(constant(value))
    if value.type.is_block():
        return f"a tensor of shape {[constant(extent) for extent in value.shape]}"
    return f"a pointer to {value.dtype.element_ty}" if value.dtype.is_ptr() else f"a scalar of type {value.dtype}"


class Call:
    """One use of a primitive. Its errors become Triton's CompilationError, which shows the line."""

    def __init__(self, function: str, heap: Any, semantic: Any) -> None:
        self.function = function
        self.semantic = semantic
        if not isinstance(heap, tl.tuple) or list(heap.type.fields or ()) != list(KernelHeap._fields):
            raise self.misuse("heap", heap, "the anyccl.Heap that was passed to a kernel with @anyccl.triton.jit")
        if semantic.builder.options.num_ctas != 1:
            raise TypeError(f"anyccl.triton.{function} needs num_ctas=1, since each block of a cluster would run it")
        self.heap = heap
        self.size: int = constant(heap.size)

    def misuse(self, name: str, value: Any, expected: str) -> TypeError:
        return TypeError(f"anyccl.triton.{self.function}: `{name}` is {describe(value)}; expected {expected}")

    def element(self, name: str, pointer: Any) -> Any:
        """Returns the type that a scalar pointer points to, and raises for any other value."""
        if not isinstance(pointer, tl.tensor) or pointer.type.is_block() or not pointer.dtype.is_ptr():
            raise self.misuse(name, pointer, "a scalar pointer")
        return pointer.dtype.element_ty

    def common_element(self, to: Any, source: Any) -> Any:
        element = self.element("to", to)
        if self.element("source", source) != element:
            raise self.misuse("source", source, f"a pointer to {element}, as `to` is")
        return element

    def integer(self, name: str, value: Any, dtype: Any) -> tl.tensor:
        known = constant(value)
        if isinstance(known, int):
            if name in ("peer", "sender") and not 0 <= known < self.size:
                raise self.misuse(name, value, f"a rank from 0 to {self.size - 1}")
            if name in ("index", "count") and not 0 <= known < 1 << dtype.primitive_bitwidth:
                raise self.misuse(name, value, f"a number from 0 to 2**{dtype.primitive_bitwidth} - 1")
            value = self.semantic.to_tensor(known)
        if not isinstance(value, tl.tensor) or value.type.is_block() or not value.dtype.is_int():
            raise self.misuse(name, value, "a scalar integer")
        return self.semantic.cast(value, dtype)

    def choice(self, name: str, value: Any, kind: str) -> int:
        choices, known = BITCODE.choices[kind], constant(value)
        if not isinstance(known, str) or known not in choices:
            raise self.misuse(name, value, "one of " + ", ".join(map(repr, sorted(choices, key=choices.__getitem__))))
        return choices[known]

    def __call__(self, **arguments: Any) -> tl.tensor:
        """Calls the export once in each thread. The arguments must be scalars."""
        for name, kind in BITCODE.functions[self.function]["parameters"]:
            if kind == "Address":
                self.element(name, arguments[name])
            elif kind in _NUMBERS:
                arguments[name] = self.integer(name, arguments[name], _NUMBERS[kind])
        return self.elementwise(**arguments)

    def elementwise(self, **arguments: Any) -> tl.tensor:
        """Calls the export for each element of the arguments. Several threads may hold, and call for, one element."""
        semantic, export = self.semantic, BITCODE.functions[self.function]
        values = [(self.heap.context, tl.uint64), (self.heap.features, tl.uint32)]
        for name, kind in export["parameters"]:
            value = arguments[name] if kind in _NUMBERS else self.choice(name, arguments[name], kind)
            values.append((value, _NUMBERS.get(kind, tl.int32)))
        # All operands are cast to signed types, because Triton gives all arguments of one width the same sign anyway.
        operands = [
            semantic.cast(semantic.to_tensor(value), tl.core.get_int_dtype(dtype.primitive_bitwidth, signed=True))
            for value, dtype in values
        ]
        signature = tuple(operand.dtype for operand in operands)
        overloads = {signature: (f"anyccl_{self.function}", _NUMBERS.get(export["result"], tl.int32))}
        result = tl.core.extern_elementwise("", "", operands, overloads, self.function in _PURE, _semantic=semantic)
        if self.function in _ACQUIRING:
            semantic.debug_barrier()
        return semantic.cast(result, tl.int1) if export["result"] == "Bool" else result

"""The device API inside Triton kernels. A whole program makes each call, and it takes effect once."""

from typing import Any, Literal, TypeAlias

import triton.language as tl

from anyccl._communicator import Op
from anyccl._heap import Heap
from anyccl.triton import _tiles
from anyccl.triton._bitcode import BITCODE
from anyccl.triton._calls import Call, constant, primitive

Integer: TypeAlias = tl.tensor | tl.constexpr | int
"""A scalar integer."""
Pointer: TypeAlias = tl.tensor
"""A scalar pointer. A symmetric one points into this rank's heap, and names the same place in every rank's heap."""
Team: TypeAlias = Literal["world", "lsa"]
Order: TypeAlias = Literal["release", "relaxed"]
SignalOp: TypeAlias = Literal["set", "add"]
Compare: TypeAlias = Literal["==", "!=", ">", ">=", "<", "<="]
Scope: TypeAlias = Literal["cta", "gpu", "sys"]

_ANY_RANK = -1

# ---- Ranks ----


@primitive
def rank(heap: Heap, team: Team = "world", _semantic: Any = None) -> tl.tensor:
    """Returns this rank's number in the team. The team "lsa" is the consecutive ranks that loads and stores reach."""
    return Call("rank", heap, _semantic)(team=team)


@primitive
def size(heap: Heap, team: Team = "world", _semantic: Any = None) -> tl.tensor | tl.constexpr:
    """Returns the number of ranks in the team. For the world it is a constant, so `tl.static_range` accepts it."""
    call = Call("size", heap, _semantic)
    return tl.constexpr(call.size) if isinstance(constant(team), str) and team == "world" else call(team=team)


@primitive
def world_rank(heap: Heap, team: Team, member: Integer, _semantic: Any = None) -> tl.tensor:
    """Converts a rank of `team` to a rank of the world, which is what all other functions take."""
    return Call("world_rank", heap, _semantic)(team=team, member=member)


@primitive
def reachable(heap: Heap, peer: Integer, _semantic: Any = None) -> tl.tensor:
    """Whether loads and stores reach that rank."""
    return Call("reachable", heap, _semantic)(peer=peer)


# ---- Pointers ----


@primitive
def peer_pointer(
    heap: Heap, symmetric: Pointer, peer: Integer, _semantic: Any = None, _generator: Any = None
) -> Pointer:
    """Returns the same place in that rank's heap, with the same type and alignment, or null if it is unreachable."""
    address = Call("peer_pointer", heap, _semantic)(symmetric=symmetric, peer=peer)
    return _inline(_generator, _tiles.aligned_like, address, symmetric)


@primitive
def peer_pointers(heap: Heap, symmetric: Pointer, _semantic: Any = None, _generator: Any = None) -> tl.tuple:
    """Returns a tuple with the `peer_pointer` of each rank.

    Looking them all up first lets the loads from all ranks overlap.
    """
    call = Call("peer_pointers", heap, _semantic)
    call.element("symmetric", symmetric)
    look_up = Call("unchecked_peer_pointer", heap, _semantic)
    addresses = [look_up(symmetric=symmetric, peer=peer) for peer in range(call.size)]
    # This call is made only to report an address outside the heap.
    Call("peer_pointer", heap, _semantic)(symmetric=symmetric, peer=0)
    return tl.tuple([_inline(_generator, _tiles.aligned_like, address, symmetric) for address in addresses])


@primitive
def signal_pointer(heap: Heap, peer: Integer, _semantic: Any = None) -> Pointer:
    """Returns a pointer to the first of that rank's uint64 signals, or null if the rank is unreachable."""
    return _semantic.cast(Call("signal_pointer", heap, _semantic)(peer=peer), tl.pointer_type(tl.uint64))


@primitive
def multicast_pointer(heap: Heap, symmetric: Pointer, _semantic: Any = None, _generator: Any = None) -> Pointer:
    """Returns the address for your own multimem instructions, or null if the heap has no multicast."""
    address = Call("multicast_pointer", heap, _semantic)(symmetric=symmetric)
    return _inline(_generator, _tiles.aligned_like, address, symmetric)


# ---- Multicast over the lsa team. Without hardware for it, these visit each rank in turn ----


@primitive
def multicast_load_sum(
    heap: Heap,
    symmetric: Pointer,
    block: tl.constexpr | int,
    count: Integer | None = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> tl.tensor:
    """Returns the sums over the team of `block` consecutive elements of float32, float16 or bfloat16.

    The elements from index `count` on are 0.
    """
    call = Call("multicast_load_sum", heap, _semantic)
    element, length = call.element("symmetric", symmetric), constant(block)
    if element not in (tl.float32, tl.float16, tl.bfloat16):
        raise call.misuse("symmetric", symmetric, "a pointer to float32, float16 or bfloat16")
    if not isinstance(length, int) or length < 2 or length & (length - 1):
        raise call.misuse("block", block, "a constant power of two, from 2 on")
    addresses, sizes = _words_of(call, symmetric, length, count, _generator)
    words = call.elementwise(symmetric=addresses, bytes=sizes, dtype=element.name)
    return _inline(_generator, _tiles.unpack, words, tl.constexpr(element))


@primitive
def multicast_store(
    heap: Heap,
    symmetric: Pointer,
    values: tl.tensor,
    count: Integer | None = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> None:
    """Writes the first `count` of `values`, whose elements have 16 or 32 bits, to consecutive places on all ranks."""
    call = Call("multicast_store", heap, _semantic)
    element = call.element("symmetric", symmetric)
    if element.primitive_bitwidth not in (16, 32):
        raise call.misuse("symmetric", symmetric, "a pointer to elements of 16 or 32 bits")
    if not isinstance(values, tl.tensor) or len(values.shape) != 1 or constant(values.numel) < 2:
        raise call.misuse("values", values, "a tensor with one axis, of 2 elements or more")
    addresses, sizes = _words_of(call, symmetric, constant(values.numel), count, _generator)
    words = _inline(_generator, _tiles.pack, _semantic.cast(values, element))
    # Several warps may hold the same element. The barrier keeps one from storing it while another has yet to load it.
    _semantic.debug_barrier()
    call.elementwise(symmetric=addresses, bytes=sizes, word=words)


def _words_of(call: Call, symmetric: Pointer, block: int, count: Integer | None, generator: Any) -> Any:
    limit = block if constant(count) is None else count
    return _inline(generator, _tiles.words_of, symmetric, call.integer("count", limit, tl.int64), tl.constexpr(block))


# ---- Data. Counts are in elements. Over the network, the local buffer must lie in the heap too ----


@primitive
def put(heap: Heap, to: Pointer, source: Pointer, count: Integer, peer: Integer, _semantic: Any = None) -> None:
    """Copies to the symmetric `to` of `peer`.

    The data is known to have arrived only after a signal to that rank, a barrier or `quiet`.
    """
    call = Call("put", heap, _semantic)
    call(to=to, source=source, bytes=_bytes(call, to, source, count), peer=peer)


@primitive
def get(heap: Heap, to: Pointer, source: Pointer, count: Integer, peer: Integer, _semantic: Any = None) -> None:
    """Copies from the symmetric `source` of `peer`. The data is there on return."""
    call = Call("get", heap, _semantic)
    call(to=to, source=source, bytes=_bytes(call, to, source, count), peer=peer)


@primitive
def put_signal(
    heap: Heap,
    to: Pointer,
    source: Pointer,
    count: Integer,
    peer: Integer,
    index: Integer,
    value: Integer,
    op: SignalOp = "set",
    _semantic: Any = None,
) -> None:
    """Does `put` and then `signal`, so that a peer that sees the signal also sees the data."""
    call = Call("put_signal", heap, _semantic)
    call(to=to, source=source, bytes=_bytes(call, to, source, count), peer=peer, index=index, value=value, op=op)


def _bytes(call: Call, to: Pointer, source: Pointer, count: Integer) -> tl.tensor:
    width = max(call.common_element(to, source).primitive_bitwidth // 8, 1)
    return call.semantic.mul(call.integer("count", count, tl.uint64), width, False)


# ---- Atomics on integers of 32 or 64 bits: relaxed, at system scope. They return the old value ----


@primitive
def atomic_add(
    heap: Heap, symmetric: Pointer, value: Integer, peer: Integer, _semantic: Any = None, _generator: Any = None
) -> tl.tensor:
    return _atomic(Call("atomic_add", heap, _semantic), symmetric, _generator, value=value, peer=peer)


@primitive
def atomic_exchange(
    heap: Heap, symmetric: Pointer, value: Integer, peer: Integer, _semantic: Any = None, _generator: Any = None
) -> tl.tensor:
    return _atomic(Call("atomic_exchange", heap, _semantic), symmetric, _generator, value=value, peer=peer)


@primitive
def atomic_compare_exchange(
    heap: Heap,
    symmetric: Pointer,
    expected: Integer,
    value: Integer,
    peer: Integer,
    _semantic: Any = None,
    _generator: Any = None,
) -> tl.tensor:
    call = Call("atomic_compare_exchange", heap, _semantic)
    return _atomic(call, symmetric, _generator, expected=expected, value=value, peer=peer)


def _atomic(call: Call, symmetric: Pointer, generator: Any, **arguments: Integer) -> tl.tensor:
    element = call.element("symmetric", symmetric)
    if not element.is_int() or element.primitive_bitwidth not in (32, 64):
        raise call.misuse("symmetric", symmetric, "a pointer to an integer of 32 or 64 bits")
    old = call(symmetric=symmetric, bytes=element.primitive_bitwidth // 8, **arguments)
    options = call.semantic.builder.options
    threads = tl.constexpr(options.num_warps * options.warp_size)
    return _inline(generator, _tiles.from_first_thread, call.semantic.cast(old, element), threads)


# ---- Signals ----
# A signal is a uint64 that starts at 0. A program that sees a signal also sees what the sending program wrote to this
# rank before it signalled.


@primitive
def signal(
    heap: Heap, peer: Integer, index: Integer, value: Integer, op: SignalOp = "set", _semantic: Any = None
) -> None:
    Call("signal", heap, _semantic)(peer=peer, index=index, value=value, op=op)


@primitive
def wait(
    heap: Heap, index: Integer, compare: Compare, value: Integer, sender: Integer | None = None, _semantic: Any = None
) -> tl.tensor:
    """Waits until this rank's signal `index` compares to `value` as given.

    Returns false if the wait gave up because the communicator has failed. A timeout blames the rank `sender`.
    """
    blamed = _semantic.to_tensor(_ANY_RANK) if constant(sender) is None else sender
    return Call("wait", heap, _semantic)(index=index, compare=compare, value=value, sender=blamed)


@primitive
def reset_signal(heap: Heap, index: Integer, _semantic: Any = None) -> None:
    """Sets a signal of this rank to 0. No peer may be about to change it."""
    Call("reset_signal", heap, _semantic)(index=index)


# ---- Ordering ----


@primitive
def fence(heap: Heap, scope: Scope = "sys", _semantic: Any = None) -> None:
    """Orders the program's earlier accesses before its later ones, as seen by all threads within the scope."""
    Call("fence", heap, _semantic)(scope=scope)


@primitive
def quiet(heap: Heap, _semantic: Any = None) -> None:
    """Waits until all of the program's stores and puts have arrived."""
    Call("quiet", heap, _semantic)()


@primitive
def await_earlier_kernels(heap: Heap, _semantic: Any = None) -> None:
    """With NVIDIA's `launch_pdl=True`, waits for the stream's earlier kernels and lets the next one launch.

    Before this call, such a kernel may only ask for ranks and pointers. Without `launch_pdl` the call does nothing.
    """
    Call("await_earlier_kernels", heap, _semantic)
    if getattr(_semantic.builder.options, "launch_pdl", False):
        from triton.language.extra import cuda

        # The wait must come first. Otherwise each kernel would launch the next at once, and waiting kernels would fill
        # the GPU.
        cuda.gdc_wait(_semantic=_semantic)
        cuda.gdc_launch_dependents(_semantic=_semantic)
        _semantic.debug_barrier()


# ---- Barriers. One program of each rank uses an index at a time; the default is the program's number ----


@primitive
def barrier(
    heap: Heap,
    index: Integer | None = None,
    team: Team = "world",
    order: Order = "release",
    _semantic: Any = None,
    _generator: Any = None,
) -> tl.tensor:
    """Waits for one program of each rank of the team. Returns false if it gave up because the communicator has failed.

    After "release", peers see all that this program wrote before the barrier. "relaxed" is much cheaper, and promises
    less: peers see only what earlier kernels wrote, and they may overwrite only memory whose loaded values this program
    has already used.
    """
    return Call("barrier", heap, _semantic)(index=_barrier_index(index, _generator), team=team, order=order)


@primitive
def arrive(
    heap: Heap,
    index: Integer | None = None,
    team: Team = "world",
    order: Order = "release",
    _semantic: Any = None,
    _generator: Any = None,
) -> None:
    """The first half of `barrier`, which does not wait. Call `await_arrivals` before arriving at that index again."""
    Call("arrive", heap, _semantic)(index=_barrier_index(index, _generator), team=team, order=order)


@primitive
def await_arrivals(
    heap: Heap, index: Integer | None = None, team: Team = "world", _semantic: Any = None, _generator: Any = None
) -> tl.tensor:
    """The second half of `barrier`, which waits for the other ranks and returns what `barrier` does."""
    return Call("await_arrivals", heap, _semantic)(index=_barrier_index(index, _generator), team=team)


@primitive
def barriers_passed(
    heap: Heap, index: Integer | None = None, _semantic: Any = None, _generator: Any = None
) -> tl.tensor:
    """Returns how often this rank has passed the barrier, over all launches.

    It also rises when a graph is replayed, so it can serve as an epoch. Do not call it between `arrive` and
    `await_arrivals` on that barrier.
    """
    return Call("barriers_passed", heap, _semantic)(index=_barrier_index(index, _generator))


def _barrier_index(index: Integer | None, generator: Any) -> Integer:
    return _inline(generator, _tiles.program_number) if constant(index) is None else index


# ---- Collectives ----


@primitive
def all_reduce(
    heap: Heap,
    to: Pointer,
    source: Pointer,
    count: Integer,
    op: Op = "sum",
    index: Integer | None = None,
    team: Team = "world",
    _semantic: Any = None,
    _generator: Any = None,
) -> tl.tensor:
    """Reduces `count` elements together with one program of each other rank, and returns what `barrier` does.

    `to` and `source` are symmetric, and may be equal. The call passes the barrier `index` twice.
    """
    call = Call("all_reduce", heap, _semantic)
    dtype = call.common_element(to, source).name
    if dtype not in BITCODE.choices["anyccl_dtype"]:
        raise call.misuse("source", source, "a pointer to one of " + ", ".join(BITCODE.choices["anyccl_dtype"]))
    return call(
        source=source, to=to, count=count, dtype=dtype, op=op, index=_barrier_index(index, _generator), team=team
    )


def _inline(generator: Any, function: Any, *arguments: Any) -> Any:
    return generator.call_JitFunction(function, list(arguments), {})

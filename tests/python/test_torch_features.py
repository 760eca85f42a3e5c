"""The back end under PyTorch's loader, profiler, tracers and compiler."""

import inspect
import os
import re
import sys
import time
import warnings
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import anyccl
from support import process_group, run_python

ALL_REDUCE_AT_IMPORT = dist.all_reduce


def test_the_name_needs_no_import_and_works_without_a_compiler(tmp_path):
    script = """
        import sys, torch, torch.distributed as dist
        assert "anyccl" not in sys.modules
        assert dist.get_default_backend_for_device("cpu") == "gloo"
        dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
        assert dist.group.WORLD.name() == "gloo" and "anyccl" not in sys.modules
        dist.all_reduce(torch.ones(1), group=dist.new_group(backend="anyccl"))
        print(type(dist.new_group(backend="anyccl")).__name__)
        """
    output = run_python(script, env=os.environ | {"ANYCCL_CACHE_DIR": str(tmp_path), "CXX": "absent-compiler"})
    assert output.stdout == "ProcessGroupAnyccl\n"
    assert len(re.findall("anyccl goes without its adapter .*absent-compiler", output.stderr)) == 1


def test_a_failed_compilation_leaves_its_log_and_another_pytorch_gets_another_adapter(monkeypatch):
    from anyccl.torch import _adapter

    assert _adapter.build().exists()
    monkeypatch.setattr(torch.version, "git_version", "upgraded")
    monkeypatch.setenv("CXX", "sh -c 'echo too old; false'")
    with pytest.raises(anyccl.UnavailableError, match="could not be compiled") as caught:
        _adapter.build()
    assert Path(re.search(r"and (.*) says why", str(caught.value))[1]).read_text().endswith("too old\n")


def check_profiler(rank):
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(2, 3))
        dist.all_gather_into_tensor(torch.empty(10), torch.ones(5), async_op=True).wait()
        (dist.recv if rank else dist.send)(torch.ones(7), 1 - rank)
        dist.barrier()
    assert [(event.name, event.input_shapes) for event in profile.events() if event.name.startswith("anyccl:")] == [
        ("anyccl:all_reduce", [[2, 3]]),
        ("anyccl:all_gather", [[5]]),
        ("anyccl:recv" if rank else "anyccl:send", [[7]]),
        ("anyccl:barrier", []),
    ]


def check_tracers(rank):
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils.flop_counter import FlopCounterMode

    def in_place(data):
        data = data + 1
        dist.all_reduce(data)
        return data

    def traceable(data):
        return functional.wait_tensor(functional.all_reduce(data + 1, "sum", dist.group.WORLD))

    for options in ({}, {"tracing_mode": "fake"}, {"pre_dispatch": True}):
        assert make_fx(traceable, **options)(torch.ones(1))(torch.ones(1)).item() == 4
        try:
            graph = make_fx(in_place, **options)(torch.ones(1))
        except anyccl.UnsupportedError:
            continue
        assert graph(torch.ones(1)).item() == 4
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has dropped it.
        with pytest.raises(RuntimeError, match=r"all_reduce: the trace would lack this call|Tried to trace"):
            torch.jit.trace(in_place, torch.ones(1))

        class Recorded(torch.autograd.Function):
            @staticmethod
            def forward(context, data):
                return in_place(data)

        if type(dist.group.WORLD) is not dist.ProcessGroup:  # The dispatcher refuses this, for Gloo too.
            assert torch.jit.trace(lambda data: Recorded.apply(data), torch.ones(1))(torch.ones(1)).item() == 4
    assert torch.compile(in_place, backend="aot_eager", fullgraph=True)(torch.ones(1)).item() == 4
    with FlopCounterMode(display=False):
        assert in_place(torch.ones(1)).item() == 4


def check_tensors_without_data(rank):
    from torch._subclasses import FakeTensorMode
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (2,))
    if rank == 0:  # A dry run needs no peer.
        with FakeTensorMode():
            fully_shard(torch.nn.Linear(4, 4), mesh=mesh)(torch.ones(4)).sum().backward()
        meta = torch.ones(2, device="meta")
        assert dist.all_reduce(meta, async_op=True).wait()
        dist.send(meta, 1)
    dist.barrier()


def check_graphs_wait_for_eager_calls(rank):
    consume = torch.compile(lambda data: functional.wait_tensor(data) * 10, backend="aot_eager", fullgraph=True)
    consume(torch.ones(1))
    data = torch.ones(1)
    with functional.allow_inflight_collective_as_graph_input_ctx():
        time.sleep(rank / 2)
        dist.all_reduce(data, async_op=True)
        assert consume(data).item() == 20
        time.sleep(rank / 2)
        work = dist.isend(data + 1, 0) if rank else dist.irecv(data)
        assert rank or consume(data).item() == 30
        work.wait()
        assert rank or work._source_rank() == 1
        dist.all_reduce(data, async_op=True).wait()

        # A wait for one half of a tensor must not wait for the other.
        halves = torch.zeros(2, 1)
        works = [dist.irecv(half, 1) for half in halves] if rank == 0 else []
        for index in range(2):
            dist.send(data, 0) if rank else works[index].wait()
            dist.barrier()
    assert torch._C._distributed_c10d._get_work_registry_size() == 0


def check_keywords(rank):
    group, value, both = dist.group.WORLD, torch.tensor([rank + 1]), torch.zeros(2, dtype=torch.int64)
    group._allgather_base(input=value, output=both).wait()
    group.alltoall_base(both.clone(), input=both, input_split_sizes=[], output_split_sizes=[]).wait()
    group.allreduce(tensor=value, op=dist.ReduceOp.MAX).wait()
    group.reduce_scatter(output=value, input=list((both * value).view(2, 1))).wait()
    assert value.item() == 4 * (rank + 1)
    (group.recv(tensors=[value], srcRank=0, tag=3) if rank else group.send([value], dstRank=1, tag=3)).wait()
    assert value.item() == 4


def check_that_cuda_is_left_alone(rank):
    from torch.distributed._shard import sharded_tensor, sharding_spec

    sharded = sharded_tensor.ones(sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"]), 4, 4)
    whole = torch.zeros(4, 4)
    sharded.gather(0, None if rank else whole)
    assert rank or whole.sum() == 16
    assert not torch.cuda.is_initialized()


def check_deadlines(rank):
    changed, monitored = dist.new_group(), dist.new_group()
    dist.monitored_barrier(monitored)
    if rank == 0:
        getattr(dist, "set_timeout", dist.distributed_c10d._set_pg_timeout)(timedelta(seconds=0.2), changed)
        with pytest.raises(anyccl.TimeoutError, match=r"after 0.2 s .*waiting for rank 1"):
            dist.all_reduce(torch.ones(1), group=changed)
        with pytest.raises(anyccl.TimeoutError, match="waiting for rank 1"):
            dist.monitored_barrier(monitored, timedelta(seconds=0.2))
    dist.barrier()


def check_the_dispatcher(rank):
    from torch.distributed.tensor.debug import CommDebugMode

    data = torch.ones(2)
    with CommDebugMode() as mode:
        dist.all_reduce(data)
        dist.broadcast(data, 0)
    assert mode.get_comm_counts() == {torch.ops.c10d.allreduce_: 1, torch.ops.c10d.broadcast_: 1}
    data += rank
    _, work = torch.ops.c10d.broadcast_([data], dist.group.WORLD.boxed(), 1, 0)
    dist.Work.unbox(work).wait()
    assert data.tolist() == [3, 3]


def check_built_in_hooks(rank):
    for hook in (dist.BuiltinCommHookType.ALLREDUCE, dist.BuiltinCommHookType.FP16_COMPRESS):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        model._register_builtin_comm_hook(hook)
        model(torch.tensor([2.0 * rank + 1])).backward()
        assert model.module.weight.grad.item() == 2


def check_mixed_names(rank):
    group = dist.new_group(backend="cpu:anyccl,cuda:gloo")
    assert type(group._get_backend(torch.device("cuda"))) is dist.ProcessGroupGloo
    with pytest.raises(anyccl.MismatchError):
        dist.all_reduce(torch.ones(rank + 1), group=group)


def check_split_and_shrink(rank):
    def sum_over(group):
        data = torch.tensor([rank + 1])
        group.allreduce([data]).wait()
        return data.item()

    c10d = dist.distributed_c10d
    to_shrink = {flags: dist.new_group() for flags in (c10d.SHRINK_DEFAULT, c10d.SHRINK_ABORT)}
    if torch.__version__ < "2.12":  # Its function needs a GPU, for Gloo too.
        alone, both = (dist.group.WORLD.split_group(ranks, group_name=f"{ranks}") for ranks in ([1], [0, 1]))
    else:
        alone, both = (dist.split_group(split_ranks=[ranks]) for ranks in ([1], [0, 1]))
    assert sum_over(both) == 3
    assert sum_over(alone) == 2 if rank == 1 else not isinstance(alone, dist.ProcessGroup)

    for flags, group in to_shrink.items():
        if rank == 1:
            smaller = dist.shrink_group([0], group, flags)
            assert (smaller.rank(), smaller.size(), sum_over(smaller)) == (0, 1, 2)
            dist.destroy_process_group(smaller)
    dist.barrier()


def runs_pytorchs_python(function, *given, **named):
    """Makes the call, and says whether it ran PyTorch's own Python code."""
    ran = set()
    sys.setprofile(lambda frame, *_: ran.add(frame.f_code))
    try:
        function(*given, **named)
    finally:
        sys.setprofile(None)
    return inspect.unwrap(function).__code__ in ran


def check_shortcuts(rank):
    backwards = dist.new_group([1, 0], sort_ranks=False) if torch.__version__ >= "2.12" else dist.new_group([0, 1])
    for group in (None, dist.group.WORLD, backwards):
        data = torch.tensor([rank + 1.0])
        assert not runs_pytorchs_python(dist.all_reduce, data, group=group)
        assert not runs_pytorchs_python(dist.all_reduce, data, dist.ReduceOp.PRODUCT, group)
        assert dist.all_reduce(data, group=group) is None
        assert dist.all_reduce(data, group=group, async_op=True).wait()
        assert data.item() == 36
        data += rank
        assert not runs_pytorchs_python(dist.send if rank else dist.recv, data, 1 - rank, group, 7)
        assert data.item() == 37
        assert (dist.recv(data, src=0, group=group) if rank else dist.send(data, dst=1, group=group)) == (
            0 if rank else None
        )


def check_what_shortcuts_leave_to_pytorch(rank):
    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function

    data, alone = torch.ones(1), dist.new_group([0])
    assert dist.all_reduce(data.as_subclass(Watched)) is dist.all_reduce is ALL_REDUCE_AT_IMPORT
    with Watching():
        assert dist.all_reduce(data) is dist.all_reduce
    with dist._coalescing_manager():
        dist.all_reduce(data)
        assert data.item() == 1
    assert data.item() == 2
    assert runs_pytorchs_python(dist.all_reduce, data, group=dist.new_group(backend="gloo"))
    assert runs_pytorchs_python(dist.all_reduce, torch.ones(1, dtype=torch.complex64))
    assert (dist.recv(data) if rank else dist.send(data, group_dst=1)) == (0 if rank else None)
    assert (dist.recv(data, False) if rank else dist.send(data, True)) is (False if rank else None)
    for call, error, words in [
        (lambda: dist.all_reduce([data]), TypeError, "torch.Tensor"),
        (lambda: dist.all_reduce(data, groop=None), TypeError, "unexpected keyword argument 'groop'"),
        (lambda: dist.send(data, rank), ValueError, "should not be the same"),
    ]:
        with pytest.raises(error, match=words):
            call()
    if rank == 0:
        with pytest.raises(ValueError, match="rank 1 is not part of group"):
            dist.send(data, 1, alone)
    else:
        with pytest.warns(UserWarning, match="does not belong"):
            dist.all_reduce(data, group=alone)


def check_that_shortcuts_respect_patches(rank):
    data, c10d = torch.ones(1), dist.distributed_c10d
    for home, name, call in [
        (dist.ProcessGroup, "allreduce", lambda: dist.all_reduce(data)),
        (dist.ProcessGroup, "send", lambda: dist.send(data, 1 - rank)),
        (dist.ProcessGroup, "recv", lambda: dist.recv(data, 1 - rank)),
        (c10d, "isend", lambda: dist.send(data, 1 - rank)),
        (c10d, "irecv", lambda: dist.recv(data, 1 - rank)),
        (c10d, "_get_default_group", lambda: dist.all_reduce(data)),
    ]:
        with mock.patch.object(home, name) as patched:
            call()
        assert patched.called
    assert data.item() == 1


def check_shortcuts_between_compiled_graphs(rank):
    @torch.compile(backend="aot_eager")
    def step(data):
        data = data + 1
        dist.all_reduce(data, async_op=True).wait()
        data = data * (rank + 1)
        dist.send(data, 0) if rank else dist.recv(data, 1)
        return data + 1

    with warnings.catch_warnings(record=True) as caught:
        assert [step(torch.ones(1)).item() for _ in range(2)] == [9, 9]
    assert not [each for each in caught if "Dynamo" in str(each.message)]


CHECKS = [check_profiler, check_tracers, check_tensors_without_data, check_graphs_wait_for_eager_calls]
CHECKS += [check_keywords, check_deadlines, check_that_cuda_is_left_alone]
NATIVE_CHECKS = [check_shortcuts, check_what_shortcuts_leave_to_pytorch, check_that_shortcuts_respect_patches]
NATIVE_CHECKS += [check_shortcuts_between_compiled_graphs]
# Shrinking comes last, because the ranks name their groups differently afterwards.
NATIVE_CHECKS += [check_the_dispatcher, check_built_in_hooks, check_mixed_names, check_split_and_shrink]


def test_features(monkeypatch, has_adapter):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def check_all():
        with process_group() as (rank, _):
            for check in CHECKS + (NATIVE_CHECKS if has_adapter else []):
                check(rank)

    anyccl.spawn(check_all, 2)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_a_large_call_borrows_pytorchs_threads_but_not_in_a_forked_child():
    script = """
        import os, numpy, torch, anyccl
        def count_threads():
            return len(os.listdir("/proc/self/task"))
        def threads_started_by_a_call():
            comm, data, before = anyccl.init(), numpy.arange(1 << 20), count_threads()
            assert (comm.all_gather(data) == data).all()
            return count_threads() - before
        torch.set_num_threads(2)
        print(threads_started_by_a_call(), end=" ")
        before = count_threads()
        torch.ones(1 << 20).sum()
        print(count_threads() - before, flush=True)
        if os.fork() == 0:
            print(threads_started_by_a_call(), flush=True)
            os._exit(0)
        os.wait()
        """
    # The one thread that the call starts is the one that PyTorch then uses.
    assert run_python(script).stdout == "1 0\n0\n"

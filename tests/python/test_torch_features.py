"""The back end under PyTorch's loader, profiler, tracers and compiler."""

import os
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import anyccl
from support import ROOT, process_group, run_python


def test_the_name_needs_no_import_and_pytorch_alone_does_not_load_anyccl(tmp_path):
    (tmp_path / "anyccl_autoload").symlink_to(ROOT / "python" / "anyccl_autoload")
    installed = tmp_path / "anyccl-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: anyccl\n")
    (installed / "entry_points.txt").write_text("[torch.backends]\nanyccl = anyccl_autoload:register\n")
    script = """
        import sys, torch, torch.distributed as dist
        assert "anyccl" not in sys.modules
        assert dist.get_default_backend_for_device("cpu") == "gloo"
        dist.init_process_group("anyccl", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(1))
        print(type(dist.group.WORLD).__name__)
        """
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    assert run_python(script, env=environment).stdout == "ProcessGroupAnyccl\n"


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
        with pytest.raises(anyccl.UnsupportedError, match="all_reduce: the trace would lack this call"):
            torch.jit.trace(in_place, torch.ones(1))

        class Recorded(torch.autograd.Function):
            @staticmethod
            def forward(context, data):
                return in_place(data)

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
        assert dist.all_reduce(meta, async_op=True).get_future().wait()[0].shape == (2,)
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


CHECKS = [check_profiler, check_tracers, check_tensors_without_data, check_graphs_wait_for_eager_calls]
CHECKS += [check_keywords, check_that_cuda_is_left_alone]


def test_features(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def check_all():
        with process_group() as (rank, _):
            for check in CHECKS:
                check(rank)

    anyccl.spawn(check_all, 2)

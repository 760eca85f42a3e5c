"""With ANYCCL_TEST_GPU set: what goes through PyTorch's dispatcher, on GPU tensors."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import anyccl
from support import process_group
from test_real_gpu import SLOW_KERNEL, share_the_gpu


def sum_over(group, device="cuda"):
    data = torch.tensor([dist.get_rank() + 1], device=device)
    dist.all_reduce(data, group=group)
    return data.item()


def check_profiler_and_dispatcher():
    from torch.distributed.tensor.debug import CommDebugMode

    data = torch.ones(2, 3, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        dist.all_reduce(data)
    assert [event.input_shapes for event in profile.events() if event.name == "anyccl:all_reduce"] == [[[2, 3]]]
    with CommDebugMode() as mode:
        dist.all_reduce(data)
    assert mode.get_comm_counts() == {torch.ops.c10d.allreduce_: 1}
    assert data.unique().tolist() == [4]


def check_graphs_wait_for_eager_calls():
    consume = torch.compile(lambda data: functional.wait_tensor(data) * 10, backend="aot_eager", fullgraph=True)
    data = torch.ones(1, device="cuda")
    consume(data)
    with functional.allow_inflight_collective_as_graph_input_ctx():
        torch.cuda._sleep(dist.get_rank() * SLOW_KERNEL)
        dist.all_reduce(data, async_op=True)
        assert consume(data).item() == 20


def check_built_in_hooks():
    for hook in (dist.BuiltinCommHookType.ALLREDUCE, dist.BuiltinCommHookType.FP16_COMPRESS):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, device="cuda"))
        model._register_builtin_comm_hook(hook)
        data = torch.tensor([2.0 * dist.get_rank() + 1], device="cuda")
        torch.cuda._sleep(dist.get_rank() * SLOW_KERNEL)
        model(data).backward()
        assert model.module.weight.grad.item() == 2


def check_groups_with_nccl():
    mixed = dist.new_group(backend="cpu:anyccl,cuda:nccl")
    assert type(mixed._get_backend(torch.device("cuda"))) is dist.ProcessGroupNCCL
    assert sum_over(mixed) == sum_over(mixed, "cpu") == sum_over(dist.new_group(backend="nccl")) == 3


def check_split_and_shrink():
    assert sum_over(dist.split_group(split_ranks=[[0, 1]])) == 3
    assert sum_over(dist.split_group(split_ranks=[[0], [1]])) == dist.get_rank() + 1
    group = dist.new_group()
    assert sum_over(group) == 3
    if dist.get_rank() == 1:
        assert sum_over(dist.shrink_group([0], group)) == 2
    dist.barrier()


def test_features():
    def check_all():
        with process_group(device_id=share_the_gpu()):
            assert type(dist.group.WORLD) is dist.ProcessGroup
            check_profiler_and_dispatcher()
            check_graphs_wait_for_eager_calls()
            check_built_in_hooks()
            check_groups_with_nccl()
            check_split_and_shrink()

    anyccl.spawn(check_all, 2)

"""With ANYCCL_TEST_GPU set: fixed bits on two pretend hosts that share a real GPU. `shm` gives the expected bits."""

import itertools
import os

import pytest
import torch
import torch.distributed as dist

import anyccl
from support import process_group
from test_real_gpu import share_the_gpu

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2]
SEVERAL_ROUNDS = 300_007


def noise(count, dtype):
    return (4 * torch.randn(count)).to(dtype)


def assert_same_bits(on_gpu, expected):
    assert torch.equal(on_gpu.cpu().view(torch.uint8), expected.view(torch.uint8))


def check_collectives(host, comm):
    for dtype, op in [*itertools.product(FLOATS, ["sum", "avg", "prod", "max"]), (torch.int32, "avg")]:
        for count in (5, SEVERAL_ROUNDS):
            data = noise(count + 1, dtype)
            assert_same_bits(comm.all_reduce(data.cuda()[1:], op), host.all_reduce(data[1:].clone(), op))
    for count in (1, SEVERAL_ROUNDS):
        data = noise(comm.size * count, torch.bfloat16)
        assert_same_bits(comm.reduce_scatter(data.cuda()), host.reduce_scatter(data))
        on_gpu = data.cuda()
        comm.reduce(on_gpu, root=1)
        host.reduce(data, root=1)
        assert_same_bits(on_gpu, data)


def check_pytorch_and_graphs(host, comm):
    data = noise(3 << 18, torch.float32)
    first, second = data.cuda(), data.cuda()
    dist.all_reduce(first)
    assert_same_bits(first, host.all_reduce(data.clone()))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), anyccl.group():
        comm.all_reduce(second)
        comm.all_reduce(second, "avg")
    for _ in range(2):
        graph.replay()
        host.all_reduce(host.all_reduce(data), "avg")
    comm.wait()
    assert_same_bits(second, data)


def compare_with_shm(host):
    device = share_the_gpu()
    os.environ.update(
        ANYCCL_HOST_ID=str(host.rank % 2), ANYCCL_DETERMINISTIC="1", ANYCCL_ORDERED_TUNING="staging=400000"
    )
    torch.manual_seed(host.rank)
    with process_group(), anyccl.init(device) as comm:
        assert comm.backend == "ordered"
        check_collectives(host, comm)
        check_pytorch_and_graphs(host, comm)


@pytest.mark.parametrize("size", [2, 3])
def test_two_hosts_give_the_bits_of_shm(size):
    anyccl.spawn(compare_with_shm, size)

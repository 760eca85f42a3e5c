"""With ANYCCL_TEST_GPU set: the plug-in for vLLM on a real GPU, which all ranks share."""

import os

import pytest

import anyccl
from vllm_jobs import prepare, tensor_parallel_group

pytestmark = pytest.mark.timeout(900)

SLOW_KERNEL = 200_000_000  # It runs for this many cycles, so work on the wrong stream would overtake it.


def check_streams_and_graphs(group, function):
    """Captures `function` as vLLM's model runner does: on a stream of its own, after one eager call there."""
    import torch

    from vllm_checks import COLUMNS, assert_same, random

    def operands(seed):
        return random(group, 2, 4 * group.world_size, COLUMNS, seed=10 * seed + group.rank_in_group)

    values = [operands(seed) for seed in range(3)]
    expected = [function(*each.clone()) for each in values]
    inputs, graph = torch.zeros_like(values[0]), torch.cuda.CUDAGraph()
    with group.graph_capture() as context:
        torch.cuda._sleep(SLOW_KERNEL)
        assert_same(function(*inputs.copy_(values[0])), expected[0])
        with torch.cuda.graph(graph, stream=context.stream):
            result = function(*inputs)
    for value, wanted in zip(values, expected, strict=True):
        inputs.copy_(value)
        graph.replay()
        # vLLM makes eager calls between its graphs, such as the all-gather of the logits.
        assert_same(function(*value.clone()), wanted)
        assert_same(result, wanted)


@pytest.mark.parametrize("batch_invariant", [False, True])
def test_the_plug_in(batch_invariant, tmp_path, monkeypatch):
    # vLLM's own libraries refuse ranks that share a GPU.
    others = {"VLLM_DISABLE_PYNCCL": "1", "VLLM_ALLREDUCE_USE_SYMM_MEM": "0", "VLLM_ALLREDUCE_USE_FLASHINFER": "0"}
    prepare(tmp_path, monkeypatch, "cuda", ANYCCL_VLLM="1", VLLM_BATCH_INVARIANT=str(int(batch_invariant)), **others)

    def work():
        # NCCL lets ranks share a GPU only if it takes them for different hosts.
        os.environ.update(
            NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0"
        )
        import vllm_checks
        from anyccl.vllm._collectives import communicators

        with tensor_parallel_group(tmp_path / "store") as group:
            # A sum of two ranks has one rounding, so NCCL's bits are also the specified ones.
            vllm_checks.check_collectives(group)
            vllm_checks.check_uneven_collectives(group)
            vllm_checks.check_compiled_collectives(group)
            check_streams_and_graphs(
                group, lambda x, y: (group.all_reduce(x), group.all_gather(group.reduce_scatter(y, 0), -1))
            )
            if batch_invariant:
                vllm_checks.check_helper(group)
                vllm_checks.check_fusion(group)
                norm = vllm_checks.make_norm(group)
                check_streams_and_graphs(group, lambda x, y: vllm_checks.helpers.fused_allreduce_rms_norm(x, y, norm))
            return communicators[group.unique_name].device

    assert anyccl.spawn(work, 2) == ["cuda:0"] * 2

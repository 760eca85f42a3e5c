"""Checks that each rank makes through vLLM's group coordinator, on CPUs and on a real GPU."""

import functools
import itertools

import pytest
import torch
from torch._inductor import config as inductor_config
from vllm import ir
from vllm.compilation.passes.inductor_pass import pass_context
from vllm.compilation.passes.ir.inplace_functionalization import VllmIRInplaceFunctionalizationPass
from vllm.config import get_current_vllm_config
from vllm.config.utils import Range
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.models.common.ops import fused_allreduce_rms_norm as helpers
from vllm.platforms import current_platform
from vllm.utils.import_utils import resolve_obj_by_qualname

import anyccl

COLUMNS = 256
EPSILON = 1e-5
FUSED = "anyccl_vllm::all_reduce_rms_norm"


def random(group, *shape, dtype=torch.bfloat16, seed=0):
    """Returns the same values on all ranks."""
    return (8 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))).to(dtype).to(group.device)


def exact_sum(inputs):
    """The sum that docs/numerics.md specifies. With three ranks, Gloo and NCCL give other bits."""
    return functools.reduce(torch.add, inputs.float()).to(inputs.dtype)


def assert_same(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def check_collectives(group):
    rank, size = group.rank_in_group, group.world_size
    for dtype, strided in itertools.product([torch.bfloat16, torch.float32, torch.int64], [False, True]):
        inputs = random(group, size, 2 * size, 5 * size, 7 * size, dtype=dtype)
        if strided:
            inputs = inputs.transpose(1, 3)
        mine, total = inputs[rank].clone(), exact_sum(inputs)
        assert_same(reduced := group.all_reduce(mine), total)
        assert reduced.stride() == mine.stride()
        for dim in (0, 1, 2, -1, -3):
            assert_same(gathered := group.all_gather(mine, dim), torch.cat(list(inputs), dim))
            assert_same(share := group.reduce_scatter(mine, dim), total.chunk(size, dim)[rank])
            assert gathered.is_contiguous()
            assert share.is_contiguous()
        assert_same(mine, inputs[rank])
    assert group.all_reduce(random(group, 0, COLUMNS)).shape == (0, COLUMNS)
    assert group.all_gather(random(group, 0, COLUMNS)).shape == (0, size * COLUMNS)


def check_uneven_collectives(group):
    """These carry the tokens of a mixture of experts, in which a rank may have none."""
    rank, size = group.rank_in_group, group.world_size
    for sizes in ([3 * each for each in range(size)], [2] * size):
        inputs = random(group, size, sum(sizes), COLUMNS)
        tokens, experts = inputs[0], random(group, sum(sizes), 2, dtype=torch.int32)
        shares = [each.split(sizes)[rank] for each in (tokens, experts)]
        assert_same(group.all_gatherv(shares, 0, sizes), [tokens, experts])
        assert_same(group.all_gatherv(shares[0].T, 1, sizes), tokens.T)

        expected = exact_sum(inputs).split(sizes)[rank]
        assert_same(group.reduce_scatterv(inputs[rank], 0, sizes), expected)
        assert_same(group.reduce_scatterv(inputs[rank].T, 1, sizes), expected.T)
        output = torch.empty_like(expected)
        assert group.reduce_scatterv_into_output(inputs[rank], output, 0, sizes) is output
        assert_same(output, expected)

    rows = random(group, size + 1, 4)
    with pytest.raises(anyccl.InvalidArgumentError, match=f"cannot share {size + 1} rows"):
        group.reduce_scatter(rows, 0)
    with pytest.raises(anyccl.InvalidArgumentError, match="`sizes` is"):
        group.all_gatherv(rows, 0, [1] * size)
    with pytest.raises(anyccl.InvalidArgumentError, match="`output` is"):
        group.reduce_scatterv_into_output(rows[:size], rows, 0)


def check_compiled_collectives(group):
    def step(x):
        return group.all_gather(group.reduce_scatter(group.all_reduce(x), 0), 0), x * 2

    mine = random(group, 2 * group.world_size, COLUMNS, seed=group.rank_in_group)
    assert_same(torch.compile(step, backend="aot_eager", fullgraph=True)(mine), step(mine))


def make_norm(group, dtype=torch.bfloat16, **options):
    norm = RMSNorm(COLUMNS, EPSILON, dtype=dtype, **options).to(group.device)
    norm.weight.copy_(random(group, COLUMNS, seed=1))
    return norm


def specified_norm(inputs, residual, norm):
    """Returns the norm and the new residual that one rank on the CPU computes from the exact sum."""
    total, residual = exact_sum(inputs).cpu(), residual.cpu().clone()
    with anyccl.init_all(1)[0] as alone:
        alone.all_reduce_rms_norm(total, residual, norm.weight.cpu(), EPSILON)
    return total.to(inputs.device), residual.to(inputs.device)


def count_fused_calls(function, *arguments):
    """Returns the function's result too."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = function(*arguments)
    return sum(event.name == FUSED for event in profile.events()), result


def check_norm_at_any_batch(group, norm, function):
    inputs, residual = random(group, group.world_size, 300, COLUMNS), random(group, 300, COLUMNS, seed=2)
    expected = specified_norm(inputs, residual, norm)
    torch.testing.assert_close(expected, norm.forward_native(exact_sum(inputs), residual.clone()), rtol=0.02, atol=0.02)
    for rows in (300, 7, 2):
        mine = inputs[group.rank_in_group, -rows:].clone()
        calls, result = count_fused_calls(function, mine, residual[-rows:].clone())
        assert calls == 1
        assert_same(result, [each[-rows:] for each in expected])


def check_helper(group):
    norm = make_norm(group)
    check_norm_at_any_batch(group, norm, lambda x, residual: helpers.fused_allreduce_rms_norm(x, residual, norm))

    # A model's first norm has no residual, and stays with vLLM.
    inputs = random(group, group.world_size, 4, COLUMNS)
    calls, (_, total) = count_fused_calls(helpers.fused_allreduce_rms_norm, inputs[group.rank_in_group], None, norm)
    assert calls == 0
    assert_same(total, exact_sum(inputs))


def with_vllms_passes(function):
    """Compiles the function with the passes that vLLM's compiler would give Inductor."""
    config = get_current_vllm_config()
    manager = resolve_obj_by_qualname(current_platform.get_pass_manager_cls())()
    manager.configure(config)
    options = {current_platform.pass_key: manager, "pre_grad_custom_pass": VllmIRInplaceFunctionalizationPass(config)}
    options |= {"enable_auto_functionalized_v2": False}
    # Inductor cannot put a pass into the key of its cache.
    options["_cache_config_ignore_prefix"] = [*inductor_config._cache_config_ignore_prefix, "pre_grad_custom_pass"]
    compiled = torch.compile(function, fullgraph=True, dynamic=True, options=options)

    def call(*arguments):
        with pass_context(Range(1, 8192)), ir.enable_torch_wrap(True):
            return compiled(*arguments)

    return call


def check_fusion(group):
    norm = make_norm(group)
    layer = with_vllms_passes(lambda x, residual: norm.forward_native(group.all_reduce(x), residual))
    layer(*(random(group, 300, COLUMNS) for _ in range(2)))  # It is compiled here, away from the profiler.
    check_norm_at_any_batch(group, norm, layer)

    others = [make_norm(group, torch.float32), make_norm(group, has_weight=False), make_norm(group, var_hidden_size=8)]

    def awkward(x, residual):
        needed_again = group.all_reduce(x)
        unfusable = [other.forward_native(group.all_reduce(x + i), residual * 2) for i, other in enumerate(others, 1)]
        unfusable.append(ir.ops.fused_add_rms_norm(needed_again, residual, norm.weight, EPSILON))
        # These two are fused, and must leave their inputs as they are.
        part, other_part = x * 4, residual * 4
        fusable = ir.ops.fused_add_rms_norm(group.all_reduce(residual), x, norm.weight, EPSILON)
        total = other_part[None] + group.all_reduce(part).view(1, -1, COLUMNS)
        normed = ir.ops.rms_norm(total, norm.weight * 2, EPSILON)
        return unfusable, fusable, needed_again, total, normed, [normed * each for each in (part, other_part)]

    arguments = random(group, 2, 5, COLUMNS, seed=group.rank_in_group)
    copies = [each.clone() for each in arguments]
    compiled = with_vllms_passes(awkward)
    compiled(*copies)
    calls, result = count_fused_calls(compiled, *copies)
    assert calls == 2
    assert_same(copies, list(arguments))
    torch.testing.assert_close(result, awkward(*arguments), rtol=0.03, atol=0.03)

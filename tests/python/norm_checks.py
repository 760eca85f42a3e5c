"""Checks of the fused norm as a PyTorch operator, which run on CPUs and on a real GPU."""

import pytest
import torch
import torch.distributed as dist

import anyccl.torch

COLUMNS = 256


def operands(device, rows):
    """Returns every rank's input, the residual and the weight."""
    torch.manual_seed(rows)
    shapes = [(dist.get_world_size(), rows, COLUMNS), (rows, COLUMNS), (COLUMNS,)]
    return [torch.randn(shape).bfloat16().to(device) for shape in shapes]


def layer(x, residual, weight, scale):
    normed = anyccl.torch.all_reduce_rms_norm(x * 1, residual, weight)
    return normed, *anyccl.torch.all_reduce_rms_norm_fp8(normed / 4, residual, weight, scale=scale)


def same_bits(one, other):
    return all(torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in zip(one, other, strict=True))


def run(function, device, rows, scale):
    """Returns the results on the CPU."""
    inputs, residual, weight = operands(device, rows)
    results = function(inputs[dist.get_rank()], residual, weight, None if scale is None else scale.to(device))
    return [each.cpu() for each in (residual, *results)]


def check_operator(device, compiler):
    compiled = torch.compile(layer, backend=compiler, fullgraph=True)
    for scale in (None, torch.tensor([0.02])):
        inputs, start, weight = operands("cpu", 5)
        residual, normed, quantized, scales = on_cpu = run(layer, "cpu", 5, scale)
        first = inputs.float().sum(0).bfloat16() + start
        torch.testing.assert_close(normed, torch.nn.functional.rms_norm(first, [COLUMNS], weight, 1e-6))
        torch.testing.assert_close(residual, first + normed / 4 * len(inputs), atol=0.05, rtol=0.02)
        expected = torch.nn.functional.rms_norm(residual, [COLUMNS], weight, 1e-6).float()
        torch.testing.assert_close(quantized.float() * scales, expected, atol=0.01, rtol=0.08)
        assert same_bits(run(layer, device, 5, scale), on_cpu)
        assert same_bits(run(compiled, device, 5, scale), on_cpu)

    inputs, residual, weight = operands(device, 3)
    with pytest.raises(anyccl.InvalidArgumentError, match="scales"):
        anyccl.torch.all_reduce_rms_norm_fp8(inputs[0], residual, weight, scale=torch.ones(2, device=device))


def check_that_a_row_does_not_depend_on_its_batch(device):
    inputs, residual, weight = operands(device, 3000)
    whole = layer(inputs[dist.get_rank()], residual.clone(), weight, None)
    for rows in (1, 70):
        part = layer(inputs[dist.get_rank(), -rows:], residual[-rows:].clone(), weight, None)
        assert same_bits(part, [each[-rows:] for each in whole])

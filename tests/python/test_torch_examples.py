import itertools
import os
import re
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

import anyccl
from anyccl._spawn import free_port
from support import EXAMPLES, process_group


def train_on_both(device, peer_backend="gloo"):
    """The losses of each example, through us and through the peer."""
    import ddp
    import fsdp

    groups = [dist.group.WORLD, dist.new_group(backend=peer_backend)]
    return [[list(itertools.islice(example.train(g, device), 8)) for g in groups] for example in (ddp, fsdp)]


def test_training_matches_gloo():
    def train():
        with process_group():
            return train_on_both(torch.device("cpu"))

    (ddp, ddp_on_gloo), (fsdp, fsdp_on_gloo) = anyccl.spawn(train, 3)[0]
    assert ddp == pytest.approx(ddp_on_gloo, rel=1e-5)
    assert fsdp == pytest.approx(fsdp_on_gloo, rel=1e-5)
    assert fsdp == pytest.approx(ddp, rel=1e-4)
    assert ddp[-1] < 0.8 * ddp[0]


def test_tensor_parallel_inference_matches_gloo_and_the_whole_model():
    import tensor_parallel
    import transformers

    def generate():
        with process_group() as place:
            model = tensor_parallel.ShardedGpt2(tensor_parallel.MODEL, *place)
            groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
            return [list(itertools.islice(model.generate(tensor_parallel.PROMPT, group), 10)) for group in groups]

    whole = transformers.AutoModelForCausalLM.from_pretrained(tensor_parallel.MODEL)
    prompt = transformers.AutoTokenizer.from_pretrained(tensor_parallel.MODEL).encode(tensor_parallel.PROMPT)
    ours, on_gloo = anyccl.spawn(generate, 3)[0]
    tokens, scores = [token for token, _ in ours], torch.stack([row for _, row in ours])
    assert tokens == [token for token, _ in on_gloo]
    torch.testing.assert_close(scores, torch.stack([row for _, row in on_gloo]), rtol=1e-5, atol=1e-3)
    expected = whole(torch.tensor([prompt + tokens[:-1]])).logits[0, -len(tokens) :]
    torch.testing.assert_close(scores, expected, rtol=1e-5, atol=1e-3)


def test_torchrun_on_two_hosts():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--master-port={free_port()}"]
    hosts = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={host}", f"--nproc-per-node={2 - host}", EXAMPLES / "torch/ddp.py", "--steps=8"],
            env={**os.environ, "ANYCCL_HOST_ID": f"host {host}", "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for host in range(2)
    ]
    outputs = [host.communicate()[0] for host in hosts]
    assert [host.returncode for host in hosts] == [0, 0]
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", outputs[0])]
    assert len(losses) == 8
    assert losses[-1] < 0.8 * losses[0]

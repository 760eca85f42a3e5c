"""The plug-in for vLLM on CPUs, through the group coordinator of vLLM's own wheel.

A rank takes many seconds to import vLLM, so each job makes several checks.
"""

import os
from unittest import mock

import pytest

import anyccl
from support import run_python
from vllm_jobs import prepare, tensor_parallel_group

pytestmark = pytest.mark.timeout(900)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Three ranks can share its nine heads.


def test_vllm_loads_nothing_of_anyccl_unless_it_is_asked_to(tmp_path, monkeypatch):
    prepare(tmp_path, monkeypatch, "cpu", ANYCCL_VLLM="")
    run_python("""
        import os, sys, pytest
        from vllm import envs, plugins
        from vllm.platforms import current_platform

        register = plugins.load_plugins_by_group(plugins.DEFAULT_PLUGINS_GROUP)["anyccl"]
        for off in ("", "0"):
            os.environ["ANYCCL_VLLM"] = off
            register()
        os.environ["ANYCCL_VLLM"] = "yes"
        with pytest.raises(ValueError, match="ANYCCL_VLLM is 'yes'; expected 0 or 1"):
            register()
        assert "anyccl" not in sys.modules
        assert current_platform.get_device_communicator_cls().startswith("vllm.")

        key_of_compiled_models = envs.compile_factors()
        os.environ["ANYCCL_VLLM"] = "1"
        register()
        assert current_platform.get_device_communicator_cls().startswith("anyccl.")
        assert current_platform.get_pass_manager_cls().startswith("vllm.")
        assert envs.compile_factors() != key_of_compiled_models
    """)


def new_group(name):
    import torch.distributed as dist
    from vllm.distributed import init_model_parallel_group

    return init_model_parallel_group([list(range(dist.get_world_size()))], 0, "gloo", group_name=name)


def check_that_a_group_stays_with_vllm(group):
    """Gloo rounds in its own order, so the values are small integers."""
    import torch

    from anyccl.vllm._collectives import communicators

    assert group.unique_name not in communicators
    ones = torch.ones(4)
    assert group.all_reduce(ones).tolist() == [group.world_size] * 4
    assert ones.tolist() == [1] * 4
    group.destroy()


def check_the_class_for_gpus(group):
    """vLLM's class for GPUs also accepts the CPU, on which it turns its own libraries off."""
    from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator
    from vllm.platforms import current_platform

    import vllm_checks

    name = f"{CudaCommunicator.__module__}.CudaCommunicator"
    with mock.patch.object(type(current_platform), "get_device_communicator_cls", return_value=name):
        other = new_group("dp")
    assert isinstance(other.device_communicator, CudaCommunicator)  # vLLM asserts this before it captures a graph.
    vllm_checks.check_collectives(other)
    vllm_checks.check_uneven_collectives(other)
    other.destroy()


def test_collectives(tmp_path, monkeypatch):
    prepare(tmp_path, monkeypatch, "cpu", ANYCCL_VLLM="1", VLLM_DISABLE_PYNCCL="1")

    def work():
        import torch
        from vllm.config import get_current_vllm_config

        import vllm_checks

        with tensor_parallel_group(tmp_path / "store") as group:
            vllm_checks.check_collectives(group)
            vllm_checks.check_uneven_collectives(group)
            vllm_checks.check_compiled_collectives(group)
            check_the_class_for_gpus(group)

            check_that_a_group_stays_with_vllm(new_group("pp"))
            check_that_a_group_stays_with_vllm(new_group("eplb"))
            os.environ["ANYCCL_HOST_ID"] = str(group.rank // 2)
            check_that_a_group_stays_with_vllm(new_group("dp"))

            for option in ("enable_elastic_ep", "enable_fault_tolerance"):
                with (
                    mock.patch.object(get_current_vllm_config().parallel_config, option, True),
                    pytest.raises(anyccl.UnsupportedError, match="unset ANYCCL_VLLM"),
                ):
                    new_group("ep")

            with pytest.raises(anyccl.MismatchError, match="ranks disagree") as mismatch:
                group.all_reduce(torch.ones(4 + (group.rank == 2)))
            return mismatch.value.ranks

    assert all(2 in ranks for ranks in anyccl.spawn(work, 3))


@pytest.fixture
def batch_invariant(tmp_path, monkeypatch):
    prepare(tmp_path, monkeypatch, "cpu", ANYCCL_VLLM="1", VLLM_BATCH_INVARIANT="1")


def check_that_the_fused_norm_hands_over_like_an_all_reduce(group):
    """With --enable-dbo, two parts of a batch take turns at these calls."""
    from vllm.v1.worker import ubatching

    import vllm_checks

    def hand_overs(function, *arguments):
        calls = mock.Mock()
        with mock.patch.multiple(
            ubatching, dbo_switch_to_comm_sync=calls.before, dbo_yield_and_switch_from_comm_to_compute=calls.after
        ):
            function(*arguments)
        return calls.mock_calls

    x, residual = vllm_checks.random(group, 2, 4, vllm_checks.COLUMNS)
    expected = hand_overs(group.all_reduce, x)
    assert len(expected) == 2
    norm = vllm_checks.make_norm(group)
    assert hand_overs(vllm_checks.helpers.fused_allreduce_rms_norm, x, residual, norm) == expected


@pytest.mark.usefixtures("batch_invariant")
def test_the_fused_norm(tmp_path):
    def work():
        from torch._inductor.fx_utils import FakeTensorUpdater

        import vllm_checks

        # This makes Inductor overlook all replaced arguments, as PyTorch 2.11 overlooks some.
        hash_node, hashes = FakeTensorUpdater.hash_node, {}
        FakeTensorUpdater.hash_node = lambda self, node: hashes.setdefault(node, hash_node(self, node))
        with tensor_parallel_group(tmp_path / "store") as group:
            vllm_checks.check_helper(group)
            check_that_the_fused_norm_hands_over_like_an_all_reduce(group)
            vllm_checks.check_fusion(group)

    anyccl.spawn(work, 2)


@pytest.mark.usefixtures("batch_invariant")
def test_a_pretrained_model(tmp_path):
    import huggingface_hub
    import torch
    import transformers

    folder = huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode("The capital of France is")
    whole, short = (
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **changes)
        for changes in ({}, {"num_hidden_layers": 2})
    )
    short.save_pretrained(tmp_path / "short")  # All thirty layers would take minutes to compile.
    expected = whole.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)[0].tolist()

    def work():
        import vllm_checks
        import vllm_model

        with tensor_parallel_group(tmp_path / "store"):
            tokens, next_logits = list(prompt), vllm_model.load(folder, compiled=False)
            while len(tokens) < len(expected):
                tokens.append(int(next_logits(tokens).argmax()))
            next_logits = vllm_model.load(tmp_path / "short", compiled=True)
            next_logits(tokens)
            return tokens, *vllm_checks.count_fused_calls(next_logits, prompt)

    for tokens, fused_calls, logits in anyccl.spawn(work, 3):
        assert tokens == expected
        assert fused_calls == 4  # Each layer has two.
        torch.testing.assert_close(logits, short(torch.tensor([prompt])).logits[0, -1], rtol=1e-3, atol=1e-3)

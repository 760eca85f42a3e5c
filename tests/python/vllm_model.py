"""Runs a pretrained model as vLLM loads and compiles it, but without vLLM's engine.

The engine cannot run on CPUs from the wheel on PyPI, which has only the kernels for GPUs.
"""

from unittest import mock

import torch
from vllm import ir
from vllm.config import CompilationConfig, CompilationMode, ModelConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.model_loader import get_model


def attend(self, query, key, value, **_):
    """Stands in for vLLM's attention kernel. It takes one whole sequence, and so needs no cache."""
    heads = [each.reshape(len(each), -1, self.head_size).transpose(0, 1) for each in (query, key, value)]
    result = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
    return result.transpose(0, 1).flatten(1)


def load(folder, compiled):
    """Returns a function from tokens to the logits of the next one."""
    about = ModelConfig(str(folder), dtype="float32", skip_tokenizer_init=True)
    no_kernels = {"custom_ops": ["none"], "pass_config": {"fuse_norm_quant": False, "fuse_act_quant": False}}
    config = VllmConfig(model_config=about, compilation_config=CompilationConfig(mode=0, **no_kernels))
    if compiled:
        # These are the settings for GPUs. On CPUs, vLLM compiles without its passes.
        config.compilation_config.mode = CompilationMode.VLLM_COMPILE
        config.compilation_config.backend = "inductor"
        config.compilation_config.compile_sizes = []
        config.compilation_config.ir_enable_torch_wrap = True
    with set_current_vllm_config(config):
        model = get_model(vllm_config=config)

    # Some of vLLM's layers compile small functions of their own, which would only cost time here.
    stance = "default" if compiled else "force_eager"

    def next_logits(tokens):
        with (
            mock.patch.object(Attention, "forward", attend),
            torch.compiler.set_stance(stance),
            ir.enable_torch_wrap(compiled),
            set_forward_context(None, config),
        ):
            hidden = model(torch.tensor(tokens), torch.arange(len(tokens)))
            return model.compute_logits(hidden[-1:])[0]

    return next_logits

"""The entry point through which vLLM finds anyccl's plug-in. It loads anyccl only if ANYCCL_VLLM asks for it."""

import os


def register() -> None:
    """vLLM calls this in each of its processes, before it makes any group."""
    switch = os.environ.get("ANYCCL_VLLM", "").strip()
    if switch not in ("", "0", "1"):
        raise ValueError(f"ANYCCL_VLLM is '{switch}'; expected 0 or 1")
    if switch == "1":
        from anyccl.vllm import install

        install()

"""The plug-in that gives vLLM anyccl's collectives. Set ANYCCL_VLLM=1, and vLLM loads it by its entry point."""

from anyccl.vllm._platform import install

__all__ = ["install"]

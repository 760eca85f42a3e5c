"""The compiler pass that joins an all-reduce and the norm after it, in vLLM's batch-invariant mode."""

import operator
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._higher_order_ops.auto_functionalize import auto_functionalized
from torch._inductor.pattern_matcher import stable_topological_sort
from vllm.compilation.passes.inductor_pass import InductorPass
from vllm.compilation.passes.pass_manager import PostGradPassManager

import anyccl
from anyccl.vllm._collectives import communicators
from anyccl.vllm._norm import OPERATOR, can_fuse

_RESHAPES = (torch.ops.aten.reshape.default, torch.ops.aten.view.default, torch.ops.aten.unsqueeze.default)


class PassManager(PostGradPassManager):
    def configure(self, config: Any) -> None:
        super().configure(config)
        # vLLM's first pass removes reshapes that would hide the pattern. Its later ones would take the norm for their
        # own fusions, some of them only for certain sizes of batch.
        self.passes.insert(1 if self.pass_config.eliminate_noops else 0, FuseNorm())


class FuseNorm(InductorPass):
    def __call__(self, graph: fx.Graph) -> None:
        for node in list(graph.nodes):
            for norm in _readings(node):
                if all_reduce := _all_reduce_before(norm):
                    _fuse(graph, all_reduce, norm)
                    break

    def uuid(self) -> str:
        """Inductor's cache of graphs has this in its key."""
        return str(self.hash_source(anyccl.__version__, Path(__file__).read_text(), *sorted(communicators)))


class _Norm(NamedTuple):
    """A part of a graph that adds `branch` to `residual` and takes the RMSNorm of the sum."""

    branch: Any
    residual: Any
    arguments: dict[str, Any]
    nodes: list[fx.Node]  # They are in the graph's order.
    results: dict[fx.Node, int]  # These nodes give the norm (0) or the sum (1).


def _arguments_of(node: Any) -> dict[str, Any]:
    names = [argument.name for argument in node.target._schema.arguments]
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def _readings(node: Any) -> Iterator[_Norm]:
    """Yields each way to read the node as the end of such a part. Either term of the sum may be the all-reduce."""
    if node.target is torch.ops.vllm_ir.fused_add_rms_norm.default:
        if any(user.target is not operator.getitem for user in node.users):
            return
        arguments = _arguments_of(node)
        terms = arguments["x"], arguments["x_residual"]
        nodes, results = [node, *node.users], {user: user.args[1] for user in node.users}
    elif node.target is torch.ops.vllm_ir.rms_norm.default:
        # The models that vLLM takes from transformers, such as Llama, make the sum by themselves.
        arguments = _arguments_of(node)
        total = arguments["x"]
        if total.target is not torch.ops.aten.add.Tensor or total.kwargs:
            return
        terms, nodes, results = total.args, [total, node], {node: 0, total: 1}
    else:
        return
    for branch, residual in (terms, terms[::-1]):
        yield _Norm(branch, residual, arguments, nodes, results)


def _all_reduce_before(norm: _Norm) -> Any:
    """Returns the all-reduce that can be fused with this norm, or None."""
    operands = norm.branch, norm.residual, norm.arguments["weight"]
    if (
        not all(isinstance(each, fx.Node) and isinstance(each.meta.get("val"), torch.Tensor) for each in operands)
        or not can_fuse(*(each.meta["val"] for each in operands))
        or norm.branch is norm.residual
        or norm.arguments.get("variance_size") is not None
    ):
        return None
    # The fused kernel never stores the plain sum of the ranks, so nothing else may need it.
    node = norm.branch
    while len(node.users) == 1:
        if node.target is torch.ops.vllm.all_reduce.default:
            return node if _arguments_of(node)["group_name"] in communicators else None
        if node.target not in _RESHAPES:
            break
        node = node.args[0]
    return None


def _fuse(graph: fx.Graph, all_reduce: fx.Node, norm: _Norm) -> None:
    of_all_reduce = _arguments_of(all_reduce)
    arguments = {
        "tensor": norm.branch,
        "residual": norm.residual,
        "weight": norm.arguments["weight"],
        "epsilon": norm.arguments["epsilon"],
        "group_name": of_all_reduce["group_name"],
    }
    # No node may change a tensor at this stage. The wrapper returns the operator's own result, and then changed copies
    # of `tensor` and `residual`. Inductor later drops each copy whose original is not needed again.
    with graph.inserting_before(norm.nodes[0]):
        fused = graph.call_function(auto_functionalized, (OPERATOR,), arguments)
        fused.meta["val"] = (None, *(torch.empty_like(each.meta["val"]) for each in (norm.branch, norm.residual)))
        for old, index in norm.results.items():
            new = graph.call_function(operator.getitem, (fused, 1 + index))
            new.meta["val"] = fused.meta["val"][1 + index]
            _replace(old, new)
    # Any reshapes on the way now apply to this rank's own part of the sum.
    _replace(all_reduce, of_all_reduce["tensor"])
    for node in reversed([all_reduce, *norm.nodes]):
        graph.erase_node(node)
    # The weight may have been computed after the sum.
    stable_topological_sort(graph)


def _replace(old: fx.Node, new: fx.Node) -> None:
    _update_views(old.replace_all_uses_with(new))


def _update_views(nodes: Iterable[Any]) -> None:
    """Inductor tells from a node's fake tensor whose memory it shares, and so whether a kernel may overwrite it.

    In PyTorch 2.11, its own update of those tensors can overlook a node whose arguments were replaced.
    """
    for node in nodes:
        if node.target is operator.getitem or getattr(node.target, "is_view", False):
            arguments, keywords = fx.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
            node.meta["val"] = node.target(*arguments, **keywords)
            _update_views(node.users)

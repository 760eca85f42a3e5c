"""Puts the adapter's shortcuts into dist.all_reduce, dist.send and dist.recv. adapter/shortcuts.hpp explains them.

These functions must stay the same objects, because torch.compile and tensor subclasses know them by their identity.
Each is a wrapper that logs errors, and holds the real function in its closure. This changes that variable of the
closure to a function that tries the shortcut first.
"""

import contextlib
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling
from torch.distributed import c10d_logger, distributed_c10d


@functools.cache
def install_shortcuts(adapter: ModuleType) -> None:
    for name in ("all_reduce", "send", "recv"):
        wrapper = getattr(distributed_c10d, name)
        # If a later PyTorch or another library has changed what this relies on, the function stays as it is.
        with contextlib.suppress(AttributeError):
            for cell in wrapper.__closure__ or ():
                if wrapper.__globals__ is vars(c10d_logger) and cell.cell_contents is wrapper.__wrapped__:
                    cell.cell_contents = _try_first(getattr(adapter, name), cell.cell_contents)


def _try_first(shortcut: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def function(*given: Any, **named: Any) -> Any:
        # torch.compile can trace the original, but not the shortcut.
        result = NotImplemented if is_dynamo_compiling() else shortcut(*given, **named)
        return original(*given, **named) if result is NotImplemented else result

    # Between two graphs, torch.compile must pass over this frame, as it does over PyTorch's own.
    actions = eval_frame._FrameAction
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
    return functools.wraps(original)(function)

"""Guards the places where a program would go on after a fault without having handled it.

The hooks are installed at the first fault that may spoil a result, so they cost a healthy program nothing.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol


class Reactions(Protocol):
    """What the hooks do. The first three are given any exception, and act only on a fault."""

    def on_ignored(self, error: BaseException | None) -> None: ...
    def on_logging_error(self, error: BaseException | None) -> None: ...
    def on_thread_ended(self, error: BaseException | None) -> None: ...
    def on_replay(self) -> None: ...


def install(reactions: Reactions) -> None:
    # Python prints an exception in a finaliser or an exit handler, or one that ends a thread, and goes on.
    _hook(sys, "unraisablehook", after=lambda event: reactions.on_ignored(event.exc_value))
    _hook(threading, "excepthook", after=lambda event: reactions.on_thread_ended(event.exc_value))
    # The logging module does the same while it formats a message, which may read a tensor.
    if handler := getattr(sys.modules.get("logging"), "Handler", None):
        _hook(handler, "handleError", before=lambda: reactions.on_logging_error(sys.exc_info()[1]))
    # A replay runs the captured calls without calling anyccl.
    if graph := getattr(sys.modules.get("torch.cuda"), "CUDAGraph", None):
        _hook(graph, "replay", before=reactions.on_replay)


def _hook(
    owner: object, name: str, before: Callable[[], None] | None = None, after: Callable[[Any], None] | None = None
) -> None:
    original = getattr(owner, name)
    if hasattr(original, "anyccl_hook"):
        return

    @functools.wraps(original)
    def hooked(*arguments: Any, **keywords: Any) -> Any:
        if before is not None:
            before()
        result = original(*arguments, **keywords)
        if after is not None:
            after(arguments[0])
        return result

    vars(hooked)["anyccl_hook"] = True
    setattr(owner, name, hooked)

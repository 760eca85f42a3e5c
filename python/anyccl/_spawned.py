"""The code that runs in each process that `anyccl.spawn` starts."""

import ctypes
import importlib
import inspect
import io
import marshal
import os
import pickle
import signal
import sys
import traceback
import types
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from anyccl._create import init

_PR_SET_PDEATHSIG = 1


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # cloudpickle drops the names of source files, which tracebacks need.
        if isinstance(value, types.CodeType):
            return marshal.loads, (marshal.dumps(value),)
        # cloudpickle knows only plain modules, but `torch.ops` and others are of a subclass.
        if (
            isinstance(value, types.ModuleType)
            and type(value) is not types.ModuleType
            and sys.modules.get(value.__name__) is value
        ):
            return importlib.import_module, (value.__name__,)
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


def main(parent: Connection) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    parent_pid, task = parent.recv()
    if os.getppid() != parent_pid:
        return
    own_pid = os.getpid()
    try:
        fn, args, device, timeout = pickle.loads(task)
        if _takes_communicator(fn, args):
            comm = init(device)
            # It is set only now, because creation must also wait for the other ranks' imports.
            comm.set_timeout(timeout)
            args = (comm, *args)
        answer = dumps((fn(*args), None))
    except BaseException as error:
        if os.getpid() != own_pid:  # This is a child that `fn` has forked, which must not answer for the rank.
            raise
        answer = dumps((_picklable(error), traceback.format_exc()))
    if os.getpid() == own_pid:
        parent.send_bytes(answer)


def _takes_communicator(fn: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(fn).bind(None, *args)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature to inspect.
        pass
    return True


def _picklable(error: BaseException) -> BaseException:
    if isinstance(error, SystemExit):
        return RuntimeError(f"a rank called sys.exit({error.code!r}) before it returned")
    try:
        pickle.loads(dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__qualname__}: {error}")
    return error

"""Lets the hosts of a GPU communicator compare their calls through the job's TCPStore."""

import os
from typing import Any

from torch._C._distributed_c10d import PrefixStore, TCPStore

from anyccl import _native
from anyccl._communicator import Communicator
from anyccl.torch import _adapter


class StoreChannel:
    """It does nothing without the adapter, or with another kind of store."""

    def __init__(self, store: Any) -> None:
        while isinstance(store, PrefixStore):
            store = store.underlying_store
        adapter = _adapter.load() if isinstance(store, TCPStore) else None
        self._a_rank_serves = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        # A host that reports nothing for long may be taken for lost, so a failed store is soon tried again. But one
        # that a rank serves has most likely ended with that rank.
        first_pause = 60 if self._a_rank_serves else 2
        self._native = None if adapter is None else adapter.StoreChannel(store.host, store.port, first_pause)

    def functions(self) -> bytes | None:
        """Returns the bytes of an anyccl_channel."""
        return None if self._native is None else bytes(self._native.functions())

    def give_to(self, comm: Communicator) -> None:
        if functions := self.functions():
            _native.set_channel(comm._native, functions)

    def close_if_a_rank_serves(self) -> None:
        """That rank may be gone by now, and PyTorch would warn of it at length. torchrun's store outlives the ranks."""
        if self._native is not None and self._a_rank_serves:
            self._native.close()

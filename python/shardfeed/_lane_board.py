"""Brings all ranks' lane states to the one that writes a checkpoint, with no rank waiting for another."""

import hashlib
import json
import os
from typing import Any

from shardfeed import _ranks
from shardfeed._loader import Loader

_OF_LANES = ("fingerprint", "seed", "seq_len", "packing", "window_shards", "lanes")


class LaneBoard:
    """Each rank posts its state in torch.distributed's store when it changes. An old one is only a poorer hint."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._posted = ""
        state = loader.state_dict()
        stream = hashlib.sha256(json.dumps([state.get(key) for key in _OF_LANES]).encode()).hexdigest()
        self._prefix = f"shardfeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/lanes/{stream}"

    def _own(self) -> str:
        return self._loader._session.lane_state(*self._loader._ranks_now())

    def post(self) -> None:
        store = _ranks.store()
        if store is not None and (own := self._own()) != self._posted:
            store.set(f"{self._prefix}/{self._loader._ranks_now()[0]}", own)
            self._posted = own

    def collect(self) -> list[dict[str, Any]]:
        texts = [self._own()]
        if (store := _ranks.store()) is not None:
            keys = (f"{self._prefix}/{rank}" for rank in range(self._loader._ranks_now()[1]))
            texts += [store.get(key).decode() for key in keys if store.check([key])]
        return [json.loads(text) for text in dict.fromkeys(texts)]

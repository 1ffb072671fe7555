"""Brings all ranks' lane states to the one that writes a checkpoint, with no rank waiting for another."""

import hashlib
import json
import os
from collections import deque
from typing import Any

from shardfeed import _ranks
from shardfeed._loader import Loader

_OF_LANES = ("fingerprint", "seed", "seq_len", "packing", "window_shards", "lanes")
_STATES_KEPT = 8


class LaneBoard:
    """Each rank posts its state in torch.distributed's store when it changes.

    An old state is only a poorer hint, but one from after the checkpoint is of no use. A rank may be some batches ahead
    of the one that writes, so it posts its last few, each with the position from which it holds.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._posted: deque[tuple[int, str]] = deque(maxlen=_STATES_KEPT)
        state = loader.state_dict()
        stream = hashlib.sha256(json.dumps([state.get(key) for key in _OF_LANES]).encode()).hexdigest()
        self._prefix = f"shardfeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/lanes/{stream}"

    def _own(self) -> str:
        return self._loader._session.lane_state(*self._loader._ranks_now())

    def post(self) -> None:
        store = _ranks.store()
        if store is None:
            return
        own = self._own()
        if not self._posted or own != self._posted[-1][1]:
            self._posted.append((self._loader.position, own))
            store.set(f"{self._prefix}/{self._loader._ranks_now()[0]}", json.dumps(list(self._posted)))

    def collect(self) -> list[dict[str, Any]]:
        texts = [self._own()]
        if (store := _ranks.store()) is not None:
            keys = (f"{self._prefix}/{rank}" for rank in range(self._loader._ranks_now()[1]))
            for posted in (json.loads(store.get(key)) for key in keys if store.check([key])):
                texts += [text for position, text in posted if position <= self._loader.position][-1:]
        return [json.loads(text) for text in dict.fromkeys(texts)]

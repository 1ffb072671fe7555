"""A Loader's state, between the engine's JSON and the user's dict."""

import json
from collections.abc import Mapping
from typing import Any

from shardfeed._errors import UsageError

_WINDOWED = "windowed"


def to_dict(text: str) -> dict[str, Any]:
    state = dict(json.loads(text))
    # torch.distributed.checkpoint loads only the keys that the new Loader has, so one that all have names the order.
    if "window_shards" in state:
        state["shuffle"] = _WINDOWED
    return state


def to_text(given: Mapping[str, Any]) -> str:
    try:
        state = json.loads(json.dumps(dict(given), default=lambda value: value.item()))
    except (TypeError, ValueError, AttributeError, RuntimeError):
        raise UsageError(f"this is not a Loader's state: {given!r:.200}") from None
    if state.get("shuffle") == _WINDOWED:
        if not state.get("window_shards"):
            raise UsageError(
                "the state is of a Loader whose shuffle was Windowed, and this one's is not\n"
                "hint: pass the same shuffle=Windowed(…), or start the epoch afresh"
            )
        state["shuffle"] = True
    return json.dumps(state)

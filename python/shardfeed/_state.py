"""A Loader's state, from the user's dict to the engine's JSON."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from shardfeed._errors import UsageError


def to_text(given: Mapping[str, Any], what: str = "a Loader's state") -> str:
    try:
        return json.dumps(dict(given), default=lambda value: value.item())
    except (TypeError, ValueError, AttributeError, RuntimeError):
        raise UsageError(f"this is not {what}: {given!r:.200}") from None


def lanes_to_texts(given: Iterable[Mapping[str, Any]] | Mapping[str, Any] | None) -> list[str]:
    if given is None:
        return []
    each: Iterable[Any] = given if isinstance(given, Iterable) and not isinstance(given, Mapping) else [given]
    return [to_text(lanes, "what lane_state() returns") for lanes in each]

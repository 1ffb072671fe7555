"""The callables that a Loader was given."""

from collections.abc import Callable
from typing import Any

from shardfeed._arguments import whole
from shardfeed._errors import UsageError
from shardfeed._pipelines import Tail

_MAX_WORKERS = 1024


class UserCode:
    def __init__(
        self,
        tails: list[Tail],
        map: Callable[[Any], Any] | None = None,
        map_on_device: Callable[[Any], Any] | None = None,
        num_workers: int | None = None,
    ) -> None:
        for name, function in {"map": map, "map_on_device": map_on_device}.items():
            if not (function is None or callable(function)):
                raise UsageError(f"{name} must be a function from a batch to a batch, not {function!r:.200}")
        self.tails = tails
        self.map = map
        self.map_on_device = map_on_device
        self.processes = 1 if num_workers is None else whole("num_workers", num_workers, 0, _MAX_WORKERS)
        self.runs_on_host = bool(tails) or map is not None
        self.keeps_dicts = map is None and map_on_device is None

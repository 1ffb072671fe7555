"""Descriptions of orders beyond a plain shuffle. The order itself is computed in native code."""

from dataclasses import dataclass

from shardfeed._arguments import flag, whole
from shardfeed._config import OrderConfig, Windowing
from shardfeed._mix import Mix

_MAX_COUNT = 2**32
_MAX_SORTED = 2**22


@dataclass(frozen=True)
class Windowed:
    """A shuffle for data larger than a node, which needs only two windows of each of its lanes at a time.

    Args:
        shards: How many shards are mixed together in one window.
        lanes: How many runs of shards are read side by side. One for each node is best. The global batch must be a
            multiple of it.
    """

    shards: int = 8
    lanes: int = 1

    def __post_init__(self) -> None:
        _check_windows(self)


@dataclass(frozen=True)
class Streamed:
    """A shuffle that starts at once, with nothing counted. It is endless, so there are no epochs and no `len`.

    Args:
        shards: How many shards of each source a lane mixes together in one window.
        lanes: How many runs of whole shards are read side by side. One for each node is best. The global batch must be
            a multiple of it, and each source must have as many shards.
    """

    shards: int = 4
    lanes: int = 1

    def __post_init__(self) -> None:
        _check_windows(self)


def _check_windows(order: Windowed | Streamed) -> None:
    for name in ("shards", "lanes"):
        object.__setattr__(order, name, whole(f"{type(order).__name__}: {name}", getattr(order, name), 1, _MAX_COUNT))


@dataclass(frozen=True)
class ByLength:
    """A shuffle in which neighbours are about as long, so that batches need little padding.

    Args:
        size: The samples in a group. A multiple of the global batch is best.
        pool: How many groups' samples are sorted together. More pads less, and mixes less.
    """

    size: int = 256
    pool: int = 50

    def __post_init__(self) -> None:
        for name in ("size", "pool"):
            object.__setattr__(self, name, whole(f"ByLength: {name}", getattr(self, name), 1))
        whole("ByLength: size × pool", self.size * self.pool, 1, _MAX_SORTED)


Shuffle = bool | Windowed | Streamed | ByLength


def order_config(shuffle: Shuffle, seed: int, mix: Mix | None) -> OrderConfig:
    return {
        "shuffle": isinstance(shuffle, Windowed | Streamed | ByLength) or flag("shuffle", shuffle),
        "seed": whole("seed", seed, -(2**63)) % 2**64,
        "windowed": _windowing(shuffle) if isinstance(shuffle, Windowed) else None,
        "streamed": _windowing(shuffle) if isinstance(shuffle, Streamed) else None,
        "by_length": {"size": shuffle.size, "pool": shuffle.pool} if isinstance(shuffle, ByLength) else None,
        "mix": mix._plan() if mix else None,
    }


def _windowing(order: Windowed | Streamed) -> Windowing:
    return {"shards": order.shards, "lanes": order.lanes}

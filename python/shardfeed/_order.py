"""Descriptions of orders beyond a plain shuffle. The order itself is computed in native code."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from shardfeed._arguments import flag, whole
from shardfeed._config import OrderConfig
from shardfeed._errors import UsageError

_MAX_COUNT = 2**32
_MAX_SOURCES = 4096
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
        for name in ("shards", "lanes"):
            object.__setattr__(self, name, whole(f"Windowed: {name}", getattr(self, name), 1, _MAX_COUNT))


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


class Mix:
    """Several sources as one, drawn in proportion to their weights.

    Args:
        weights: Each source and its weight, which need not add up to 1. A tuple of files or URLs is one source.
        epoch_size: The samples in an epoch. The default is the sum of the sources' sizes.
    """

    def __init__(self, weights: Mapping[Any, float], epoch_size: int | None = None) -> None:
        if not isinstance(weights, Mapping) or not 1 <= len(weights) <= _MAX_SOURCES:
            raise UsageError(
                f'Mix takes from 1 to {_MAX_SOURCES} sources with their weights, as in {{"a.json": 3, "b.json": 1}}, '
                f"not {weights!r:.200}"
            )
        for source, weight in weights.items():
            if isinstance(weight, bool) or not isinstance(weight, numbers.Real) or not 0 < float(weight) < math.inf:
                raise UsageError(
                    f"Mix: the weight of source {list(weights).index(source)} must be a positive number, not {weight!r}"
                )
        self.weights: Mapping[Any, float] = MappingProxyType({source: float(weights[source]) for source in weights})
        self.epoch_size = None if epoch_size is None else whole("Mix: epoch_size", epoch_size, 1, 2**62)


def order_config(shuffle: bool | Windowed | ByLength, seed: int, mix: Mix | None) -> OrderConfig:
    windowed = shuffle if isinstance(shuffle, Windowed) else None
    by_length = shuffle if isinstance(shuffle, ByLength) else None
    return {
        "shuffle": bool(windowed or by_length) or flag("shuffle", shuffle),
        "seed": whole("seed", seed, -(2**63)) % 2**64,
        "windowed": {"shards": windowed.shards, "lanes": windowed.lanes} if windowed else None,
        "by_length": {"size": by_length.size, "pool": by_length.pool} if by_length else None,
        "mix": {"weights": list(mix.weights.values()), "epoch_size": mix.epoch_size} if mix else None,
    }

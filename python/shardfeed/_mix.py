"""Several sources as one, with weights that may change as the run goes on."""

import copy
import math
import numbers
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from shardfeed._arguments import shown, whole
from shardfeed._config import MixPlan, Phase
from shardfeed._errors import UsageError
from shardfeed._source import as_source

_MAX_SOURCES = 4096
_LATEST = 2**61

MaxPasses = Mapping[Any, int] | int | None


class Mix:
    """Several sources as one, drawn in proportion to their weights.

    Args:
        weights: Each source and its weight, which need not add up to 1. A tuple of files or URLs is one source, and a
            `Source` has options of its own.
        epoch_size: The samples in an epoch. The default is the sum of these sources' sizes. It is an attribute too.
        max_passes: How often a source may be gone through before it leaves the others its weight. One number is for
            all. When no source is left, the stream ends.
    """

    def __init__(
        self, weights: Mapping[Any, float], epoch_size: int | None = None, *, max_passes: MaxPasses = None
    ) -> None:
        self._weights = _checked(weights, may_be_zero=False)
        self.epoch_size = None if epoch_size is None else whole("Mix: epoch_size", epoch_size, 1, 2**62)
        self._sources = list(self.weights)
        self._first_weights = list(self.weights.values())
        self._phases: list[Phase] = []
        if isinstance(max_passes, Mapping):
            self._max_passes: MaxPasses = {source: _passes(passes) for source, passes in max_passes.items()}
        else:
            self._max_passes = None if max_passes is None else _passes(max_passes)

    def __repr__(self) -> str:
        return f"<shardfeed.Mix of {len(self._sources)} sources in {len(self._phases) + 1} phases>"

    @property
    def weights(self) -> Mapping[Any, float]:
        """Those of the first phase."""
        return MappingProxyType(self._weights)

    @property
    def sources(self) -> list[Any]:
        """Those of all phases, in the order of their numbers, which is that of their first appearance."""
        return list(self._sources)

    def then(
        self,
        weights: Mapping[Any, float],
        at: int | None = None,
        ramp: int = 0,
        *,
        at_tokens: int | None = None,
        ramp_tokens: int | None = None,
    ) -> "Mix":
        """A new Mix, whose weights change later in the run. Each source goes on where it was.

        Args:
            weights: A source may join, and one that is left out leaves.
            at: The sample at which they change, counted over all ranks and epochs, as `Loader.position` is.
            ramp: They move there in 100 equal stairs over so many samples.
            at_tokens: `at` in tokens, which needs `seq_len`.
            ramp_tokens: The same for `ramp`.
        """
        if (at is None) == (at_tokens is None) or (ramp and ramp_tokens is not None):
            raise UsageError("Mix.then takes one of at and at_tokens, and at most one of ramp and ramp_tokens")
        later = copy.copy(self)
        later._sources = list(self._sources)
        known = _Numbers(self._sources)
        by_number: dict[int, float] = {}
        for source, weight in _checked(weights, may_be_zero=True).items():
            number = known.of(source)
            if number is None and weight:
                number = len(later._sources)
                later._sources.append(source)
            if number is not None:
                by_number[number] = by_number.get(number, 0) + weight
        if len(later._sources) > _MAX_SOURCES:
            raise UsageError(f"a Mix has at most {_MAX_SOURCES} sources in all its phases")
        phase: Phase = {
            "weights": [by_number.get(number, 0.0) for number in range(len(later._sources))],
            "at": _extent("at", at, at_tokens),
            "ramp": _extent("ramp", ramp, ramp_tokens),
        }
        before = self._phases[-1]["at"] if self._phases else {}
        if any(phase["at"].get(unit, _LATEST) < count for unit, count in before.items()):
            raise UsageError(
                f"this phase would begin before the last one, at {max(before.values())}\n"
                "hint: give the phases in order; each counts its samples from the start of the run"
            )
        later._phases = [*self._phases, phase]
        return later

    def _plan(self) -> MixPlan:
        given = self._max_passes
        max_passes: list[int | None] = [None if isinstance(given, Mapping) else given] * len(self._sources)
        known = _Numbers(self._sources)
        for source, passes in given.items() if isinstance(given, Mapping) else ():
            number = known.of(source)
            if number is None:
                raise UsageError(f"max_passes names {as_source(source)!r}, which is in no phase of the Mix")
            max_passes[number] = passes
        return {
            "weights": self._first_weights,
            "epoch_size": self.epoch_size,
            "phases": self._phases,
            "max_passes": max_passes,
        }


class _Numbers:
    """Finds a source again, though it is now a Path or a Source and was a string."""

    def __init__(self, sources: list[Any]) -> None:
        self._as_given = {source: number for number, source in enumerate(sources)}
        self._as_sources = {as_source(source): number for source, number in reversed(self._as_given.items())}

    def of(self, source: Any) -> int | None:
        return self._as_given.get(source, self._as_sources.get(as_source(source)))


def _checked(weights: Mapping[Any, float], may_be_zero: bool) -> dict[Any, float]:
    if not isinstance(weights, Mapping) or not 1 <= len(weights) <= _MAX_SOURCES:
        raise UsageError(
            f'Mix takes from 1 to {_MAX_SOURCES} sources with their weights, as in {{"a.json": 3, "b.json": 1}}, '
            f"not {shown(weights)}"
        )
    for at, weight in enumerate(weights.values()):
        is_number = isinstance(weight, numbers.Real) and not isinstance(weight, bool)
        if not is_number or not (0 < float(weight) < math.inf or (may_be_zero and weight == 0)):
            raise UsageError(f"Mix: the weight of source {at} must be a positive number, not {weight!r}")
    if not any(weights.values()):
        raise UsageError("Mix: at least one weight must be positive")
    return {source: float(weight) for source, weight in weights.items()}


def _passes(given: Any) -> int:
    return whole("Mix: max_passes", given, 1, _LATEST)


def _extent(name: str, samples: Any, tokens: Any) -> dict[str, int]:
    unit, name, count = ("samples", name, samples) if tokens is None else ("tokens", f"{name}_tokens", tokens)
    # Such counts are often written as 9e12.
    count = int(count) if isinstance(count, float) and count.is_integer() else count
    return {unit: whole(f"Mix.then: {name}", count, 0, _LATEST)}

"""What is done to one batch on the host: each column's tail for each sample, and then `map`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from shardfeed import _native
from shardfeed._config import LoaderConfig
from shardfeed._pipelines import Tail
from shardfeed._user import arrays, seeding
from shardfeed._user.progress import Call, Progress, SampleKey
from shardfeed._user.steps import Later, Seeded, name_of


class Task(NamedTuple):
    batch: Any
    epoch: int
    keys: list[SampleKey]


class _Chain(NamedTuple):
    tail: Tail
    # Each with its number among all steps, and its place in the column's list.
    steps: list[tuple[int, int, Seeded | Later]]


class Work:
    def __init__(
        self,
        tails: list[Tail],
        map: Callable[[Any], Any] | None,
        config: LoaderConfig,
        format: str,
        wraps: Mapping[str, Any],
    ) -> None:
        self._seed = config["order"]["seed"]
        self._layout = (format, config["channels_last"])
        self._names: list[str] = []
        self._chains = [self._chain(tail, config, wraps) for tail in tails]
        self._map = None if map is None else Seeded(map, f"{name_of(map)}, given as map,")
        self._names += [self._map.name] if self._map else []
        # In a worker process, whose global generators are nobody else's.
        self.seeds_globals = False
        self.is_cancelled = False

    def _chain(self, tail: Tail, config: LoaderConfig, wraps: Mapping[str, Any]) -> _Chain:
        steps: list[tuple[int, int, Seeded | Later]] = []
        for place, part in tail.parts:
            where = f"at place {place} among the steps of `{tail.column}`,"
            if callable(part):
                step: Seeded | Later = Seeded(part, f"{name_of(part)}, {where}")
            else:
                run = sum(isinstance(earlier, Later) for *_, earlier in steps)
                native = _native.LaterSteps(tail.column, part, run, config)
                step = Later(native, part["decode"] is not None, f"shardfeed's step, {where}", wraps)
            steps.append((len(self._names), place, step))
            self._names.append(step.name)
        return _Chain(tail, steps)

    def inputs(self, batch: Any) -> Any:
        """The part of a batch that the work needs."""
        return batch if self._map else {chain.tail.column: batch[chain.tail.column] for chain in self._chains}

    def merged(self, batch: Any, result: Any) -> Any:
        return result if self._map else batch | result

    def __call__(self, task: Task, progress: Progress) -> Any:
        """After an exception, `progress` still shows the call that raised it."""
        batch = task.batch
        for column, samples in self.by_sample(task, progress):
            batch[column] = arrays.stack(samples, *self._layout)
        if self._map:
            progress.enter(len(self._names) - 1, task.keys[0])
            batch = self._call(self._map, batch, task.epoch, task.keys[0], "map")
        progress.leave()
        return batch

    def by_sample(self, task: Task, progress: Progress) -> Iterator[tuple[str, list[Any]]]:
        for chain in self._chains:
            samples = zip(arrays.samples_of(task.batch[chain.tail.column]), task.keys, strict=True)
            yield chain.tail.column, [self._run(chain, value, task.epoch, key, progress) for value, key in samples]

    def _run(self, chain: _Chain, value: Any, epoch: int, key: SampleKey, progress: Progress) -> Any:
        if self.is_cancelled:
            raise InterruptedError
        size = tuple(value.shape[1:]) if chain.tail.is_followed else None
        for number, place, step in chain.steps:
            progress.enter(number, key)
            if isinstance(step, Later):
                value = step(value, epoch, key, size)
                size = size and tuple(value.shape[1:])
            else:
                value = self._call(step, value, epoch, key, chain.tail.column, place)
        return value

    def _call(self, step: Seeded, value: Any, epoch: int, sample: SampleKey, *place: object) -> Any:
        key = seeding.key_of(self._seed, epoch, sample, *place)
        if self.seeds_globals:
            seeding.seed_globals(key)
        return step(value, key)

    def parts_of(self, result: Any, task: Task) -> Iterator[tuple[int, SampleKey, Any]]:
        """Each thing that a step has returned, with the step's number and the sample."""
        if self._map:
            yield len(self._names) - 1, task.keys[0], result
            return
        for chain in self._chains:
            for value, key in zip(result[chain.tail.column], task.keys, strict=True):
                yield chain.steps[-1][0], key, value

    def describe(self, call: Call, session: _native.Session) -> str:
        is_map = self._map is not None and call.step == len(self._names) - 1
        batch = "the batch that starts with " if is_map else ""
        return f"{self._names[call.step]} on {batch}{session.describe(call.key)}"

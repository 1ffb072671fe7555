"""Checks the order of each column's steps, and spells them as the native loader takes them."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardfeed._audio_steps import DecodeAudio, describe_audio
from shardfeed._augment_steps import RandAugment, RandomApply, RandomErasing, TrivialAugmentWide
from shardfeed._errors import UsageError, warn
from shardfeed._image_steps import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from shardfeed._stack import Stack
from shardfeed._transforms import From, Step, Transform, steps_of

Pipeline = dict[str, Any]
Transforms = Mapping[str, Step | Sequence[Step]]

_PLACES = {
    "input": "the first step",
    "decode": "the first step",
    "like": "the first step after DecodeImage",
    "normalize": "the last step but for RandomErasing",
}
_CROPS_AND_FLIPS = (RandomCrop, RandomResizedCrop, RandomHorizontalFlip, RandomVerticalFlip)
_MOVING = (*_CROPS_AND_FLIPS, RandAugment, TrivialAugmentWide)
# These settings change no draw, and an image and its mask rightly differ in them.
_LOOKS = ("interpolation", "antialias", "fill", "padding_mode")


class Tail(NamedTuple):
    """A column's steps from its first callable on, which take one sample at a time."""

    column: str
    # Each with its place in the column's list. A run of native steps is one part.
    parts: list[tuple[int, Callable[[Any], Any] | Pipeline]]
    # A `Like` takes its crops and flips.
    is_followed: bool


def describe(transforms: Transforms | None) -> tuple[dict[str, Pipeline], list[Tail]]:
    if not isinstance(transforms, Mapping | None):
        raise UsageError(f'transforms maps columns to steps, as in {{"image": Normalize()}}; it is {transforms!r}')
    pipelines = {}
    parts = {}
    moves = {}
    listed = {column: steps_of(f"the transform of `{column}`", given) for column, given in (transforms or {}).items()}
    for column, steps in listed.items():
        if not steps:
            continue
        source = steps[0].column if isinstance(steps[0], From) else None
        if isinstance(steps[0], From):
            steps = [*steps[0].steps, *steps[1:]]
        pipeline, parts[column] = _cut_at_callables(column, source, _with_implied_decoding(source, steps, listed))
        pipelines[column] = pipeline
        if not (pipeline["input"] or pipeline["like"]):
            moves[column] = _moves(steps)
    _warn_of_misaligned(pipelines, moves)
    followed = {pipeline["like"]["column"] for pipeline in pipelines.values() if pipeline["like"]}
    return pipelines, [Tail(column, tail, column in followed) for column, tail in parts.items() if tail]


def _with_implied_decoding(source: str | None, steps: list[Step], listed: dict[str, list[Step]]) -> list[Step]:
    """A view that begins with a clip decodes as its stored column does, or else by default."""
    if source is None or not steps or getattr(steps[0], "_stage", None) != "audio" or isinstance(steps[0], DecodeAudio):
        return steps
    stored = (step for step in listed.get(source, []) if isinstance(step, DecodeAudio))
    return [next(stored, DecodeAudio()), *steps]


def _runs(steps: list[Step]) -> Iterator[tuple[int, Callable[[Any], Any] | list[Transform]]]:
    """Each callable, and each run of native steps, with its place."""
    for is_native, group in itertools.groupby(enumerate(steps), lambda item: isinstance(item[1], Transform)):
        items: list[tuple[int, Any]] = list(group)
        yield from [(items[0][0], [step for _, step in items])] if is_native else items


def _cut_at_callables(column: str, source: str | None, steps: list[Step]) -> tuple[Pipeline, list[Any]]:
    first = _in_stages(column, source, [])
    parts: list[Any] = []
    later = []
    for place, run in _runs(steps):
        if not isinstance(run, list):
            parts.append((place, run))
        elif place == 0:
            first = _first_run(column, source, run)
        elif misplaced := [step for step in run if step._stage in ("audio", "stack")]:
            raise UsageError(f"`{column}`: {type(misplaced[0]).__name__} must come before any callable")
        else:
            later.append(_after_a_callable(column, _in_stages(column, source, run)))
            parts.append((place, later[-1]))
    return first | {"later": [run["steps"] for run in later] if parts else None}, parts


def _first_run(column: str, source: str | None, run: list[Transform]) -> Pipeline:
    if any(isinstance(step, Stack) for step in run):
        if source or len(run) > 1:
            raise UsageError(f"`{column}`: Stack must be the first step, and only callables may follow it")
        return _in_stages(column, None, []) | {"stack": run[0]._describe()}
    if any(step._stage == "audio" for step in run):
        return _in_stages(column, source, []) | {"audio": describe_audio(column, run)}
    return _in_stages(column, source, run)


def _after_a_callable(column: str, run: Pipeline) -> Pipeline:
    decode = run["decode"] or {}
    if run["like"] or decode.get("replace") or decode.get("on_device"):
        step = "Like" if run["like"] else "DecodeImage with on_error or device"
        raise UsageError(f"`{column}`: {step} must come before any callable")
    return run


def _in_stages(column: str, source: str | None, given: list[Transform]) -> Pipeline:
    rest = list(given)

    def take(stage: str) -> dict[str, Any] | None:
        return rest.pop(0)._describe() if rest and rest[0]._stage == stage else None

    decode = take("decode")
    like = take("like")
    steps = []
    while rest and rest[0]._stage == "steps":
        steps.append(rest.pop(0))
    normalize = take("normalize")
    for step in rest:
        if not (normalize and isinstance(step, RandomErasing)):
            name, stage = ("Normalize", "normalize") if step._stage == "steps" else (type(step).__name__, step._stage)
            raise UsageError(f"`{column}`: {name} must be {_PLACES[stage]}, and come once")
    _check_pixel_steps(column, steps, on_device=bool(decode and decode["on_device"]))
    return {
        "input": source,
        "stack": None,
        "audio": None,
        "decode": decode,
        "like": like,
        "steps": [step._describe() for step in steps],
        "normalize": normalize,
        "erase": [step._describe() for step in rest],
    }


def _leaves(steps: list[Transform]) -> Iterator[Transform]:
    for step in steps:
        yield from _leaves(step.transforms) if isinstance(step, RandomApply) else [step]


def _check_pixel_steps(column: str, steps: list[Transform], on_device: bool) -> None:
    for step in _leaves(steps):
        if isinstance(step, RandomErasing) and not step._fits_uint8():
            raise UsageError(
                f"`{column}`: RandomErasing comes before Normalize, so its value must be from 0 to 255\n"
                "hint: put it after Normalize"
            )
    on_cpu = [step for step in _leaves(steps) if not isinstance(step, (*_CROPS_AND_FLIPS, Resize, CenterCrop))]
    if on_device and on_cpu:
        warn(
            f"`{column}`: {type(on_cpu[0]).__name__} runs on the CPU, which therefore also decodes each image that it "
            "changes; image_size spares the decoding instead"
        )


def _moves(steps: list[Step]) -> list[dict[str, Any]]:
    """The runs that follow callables each have draws of their own."""
    runs = [(place, run) for place, run in _runs(steps) if isinstance(run, list)]
    numbered = enumerate((run for _, run in runs), 0 if runs and runs[0][0] == 0 else 1)
    return [_draws(step) | {"run": at} for at, run in numbered for step in _leaves(run) if isinstance(step, _MOVING)]


def _draws(step: Transform) -> dict[str, Any]:
    return {name: value for name, value in step._describe().items() if name not in _LOOKS}


def _warn_of_misaligned(pipelines: dict[str, Pipeline], moves: dict[str, list[dict[str, Any]]]) -> None:
    """Columns with the same random steps draw alike, which users rely on for masks. One more step ends that."""
    is_mask = {name: (pipelines[name]["decode"] or {}).get("mode") == "LABEL" for name in moves}
    columns = sorted((name for name in moves if moves[name] or is_mask[name]), key=is_mask.__getitem__)
    for other in columns[1:]:
        if moves[other] != moves[columns[0]]:
            warn(
                f"`{columns[0]}` and `{other}` have different random crops, flips or warps, so their pixels do not "
                f"line up; for a mask use Like({columns[0]!r}), and for a view of its own use From({other!r}, steps)"
            )

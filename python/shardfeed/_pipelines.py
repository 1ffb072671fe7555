"""Checks the order of each column's steps, and spells them as the native loader takes them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
from shardfeed._transforms import From, Transform, steps_of

Pipeline = dict[str, Any]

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


def describe(transforms: Mapping[str, Transform | Sequence[Transform]] | None) -> dict[str, Pipeline]:
    if not isinstance(transforms, Mapping | None):
        raise UsageError(f'transforms maps columns to steps, as in {{"image": Normalize()}}; it is {transforms!r}')
    pipelines = {}
    moves = {}
    for column, given in (transforms or {}).items():
        steps = steps_of(f"the transform of `{column}`", given)
        if not steps:
            continue
        pipeline = pipelines[column] = _in_stages(column, steps)
        if not (pipeline["input"] or pipeline["like"]):
            moves[column] = [_draws(step) for step in _leaves(steps) if isinstance(step, _MOVING)]
    _warn_of_misaligned(pipelines, moves)
    return pipelines


def _in_stages(column: str, given: list[Transform]) -> Pipeline:
    source = given[0] if isinstance(given[0], From) else None
    rest = [*source.steps, *given[1:]] if source else list(given)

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
        "input": source.column if source else None,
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

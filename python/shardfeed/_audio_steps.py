"""Descriptions of the steps that decode and clip audio."""

from typing import Any, Literal

from shardfeed._arguments import flag, whole
from shardfeed._errors import UsageError
from shardfeed._step_arguments import choice, within
from shardfeed._transforms import Transform

_RATES = (100, 768_000)
_SECONDS = (0.001, 1_000_000)


class DecodeAudio(Transform):
    """Turns WAV, FLAC, MP3, Vorbis or Opus bytes into float32 `[frames]`, or `[channels, frames]`. It comes first.

    A batch is padded with zeros to its longest row, and gets the int64 column `<name>_length`.

    Args:
        sample_rate: Resamples to this many Hz. With None, the files of a batch must have one rate.
        mono: Takes the mean of the channels.
        on_error: With "replace", a broken or missing file becomes silence of length 0, and the batch gets the boolean
            column `<name>_broken`.
        max_seconds: A file of which more would be decoded counts as broken, and is refused from its header.
    """

    _stage = "audio"

    def __init__(
        self,
        sample_rate: int | None = None,
        mono: bool = True,
        on_error: Literal["raise", "replace"] = "raise",
        *,
        max_seconds: float = 7200,
    ) -> None:
        self.sample_rate = None if sample_rate is None else whole("DecodeAudio: sample_rate", sample_rate, *_RATES)
        self.mono = flag("DecodeAudio: mono", mono)
        self.on_error = choice("DecodeAudio: on_error", on_error, ("raise", "replace"))
        self.max_seconds = within("DecodeAudio: max_seconds", max_seconds, *_SECONDS)

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "replace": self.on_error == "replace"}


class _Clipping(Transform):
    _stage = "audio"

    def __init__(self, seconds: float) -> None:
        self.seconds = within(f"{type(self).__name__}: seconds", seconds, *_SECONDS)


class Clip(_Clipping):
    """The first `seconds` of each file, padded with zeros to that length. It follows `DecodeAudio`."""


class RandomClip(_Clipping):
    """As `Clip`, from a start that is drawn by the seed, the epoch and the sample."""


def describe_audio(column: str, steps: list[Transform]) -> dict[str, Any]:
    decode, *rest = steps
    clips = [step for step in rest if isinstance(step, _Clipping)]
    if not isinstance(decode, DecodeAudio) or len(rest) > len(clips) or len(clips) > 1:
        raise UsageError(
            f"`{column}`: the steps of audio are DecodeAudio, then one Clip or RandomClip if any, and then callables; "
            f"these are {steps!r}"
        )
    if clips and clips[0].seconds > decode.max_seconds:
        raise UsageError(
            f"`{column}`: {clips[0]!r} is longer than max_seconds={decode.max_seconds:g}\n"
            "hint: raise that with DecodeAudio(max_seconds=…)"
        )
    clip = {"seconds": clips[0].seconds, "is_random": isinstance(clips[0], RandomClip)} if clips else None
    return {"decode": decode._describe(), "clip": clip}

"""Audio that is broken, too long, or unlike the rest."""

import random

import numpy as np
import pytest

import shardfeed
from audio.sounds import KINDS, encode, reference, sound
from shardfeed import Clip, DecodeAudio, Normalize, RandomClip

GOOD = encode(sound(4000))
WHOLE = {kind: encode(sound(48_000), kind=kind) for kind in KINDS}
BROKEN = {
    "missing": (None, "is missing"),
    "empty": (b"", "is empty"),
    "text": (b"<html>not found</html>", "is not WAV, FLAC, MP3"),
    "m4a": (b"\0\0\0\x20ftypM4A " + bytes(99), "M4A"),
    "rate": (GOOD[:24] + (10**9).to_bytes(4, "little") + GOOD[28:], "sample rate of 1000000000 Hz"),
    "chained": (WHOLE["vorbis"] + encode(sound(9000), kind="vorbis"), "chain"),
    # Its header says 50 days.
    "endless": (WHOLE["flac"][:21] + b"\xff" * 5 + WHOLE["flac"][26:], "past the limit of max_seconds=7200"),
    **{f"half a {kind}": (content[: len(content) * 2 // 3], "cut short") for kind, content in WHOLE.items()},
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_or_replaced(batches, name):
    content, cause = BROKEN[name]
    with pytest.raises(shardfeed.UnreadableError, match=f"(?s)audio `key1` of `shard-0.tar` .*{cause}.*on_error"):
        batches([GOOD, content], DecodeAudio())
    (batch,) = batches([GOOD, content], DecodeAudio(on_error="replace"))
    assert list(batch)[-3:] == ["wav", "wav_length", "wav_broken"]
    assert (batch["wav_length"].tolist(), batch["wav_broken"].tolist()) == ([4000, 0], [False, True])
    assert np.array_equal(batch["wav"], [reference(GOOD)[0], np.zeros(4000)])


def test_a_batch_of_broken_files_is_silence(batches):
    (batch,) = batches([b"?", b"!"], DecodeAudio(8000, on_error="replace"))
    assert np.array_equal(batch["wav"], np.zeros((2, 8000)))


@pytest.mark.parametrize("kind", KINDS)
def test_damage_anywhere_is_decoded_or_replaced(batches, kind):
    draw, whole, contents = random.Random(0), encode(sound(12_000, 2), kind=kind), []
    for _ in range(150):
        content = bytearray(whole)
        for _ in range(draw.choice([1, 3, 20])):
            content[draw.randrange(draw.choice([64, 400, len(whole)]))] = draw.randrange(256)
        contents.append(bytes(content))
    epoch = batches(contents, DecodeAudio(16000, on_error="replace"), RandomClip(0.3), batch_size=50)
    assert [batch["wav"].shape for batch in epoch] == [(50, 4800)] * 3
    assert any(batch["wav_broken"].any() for batch in epoch)


def test_the_limit_is_on_what_is_decoded(batches):
    with pytest.raises(shardfeed.UnreadableError, match=r"lasts 3\.0 seconds, past the limit of max_seconds=2"):
        batches([WHOLE["flac"]], DecodeAudio(max_seconds=2))
    assert batches([WHOLE["flac"]], DecodeAudio(max_seconds=2), Clip(2))[0]["wav"].shape == (1, 32000)


def test_rates_are_never_mixed_in_silence(batches):
    contents = [GOOD, encode(sound(4000), 8000)]
    with pytest.raises(shardfeed.UsageError, match=r"(?s)`key1`.* 8000 Hz, and .*`key0`.* 16000 Hz.*sample_rate="):
        batches(contents, DecodeAudio())
    with pytest.warns(UserWarning, match="has a sample rate of"):
        batches(contents, DecodeAudio(), batch_size=1)
    assert batches(contents, DecodeAudio(16000))[0]["wav_length"].tolist() == [4000, 8000]


def test_a_batch_has_one_number_of_channels(batches):
    with pytest.raises(shardfeed.UsageError, match=r"`key1`.* has 2 channels, and .*`key0`.* has 1"):
        batches([GOOD, encode(sound(4000, 2))], DecodeAudio(mono=False))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"transforms": {"wav": Clip(1)}}, "steps of audio are DecodeAudio"),
        ({"transforms": {"wav": [DecodeAudio(), Clip(1), RandomClip(1)]}}, "one Clip or RandomClip"),
        ({"transforms": {"wav": [DecodeAudio(), Normalize()]}}, "steps of audio are"),
        ({"transforms": {"wav": [DecodeAudio(), abs, Clip(1)]}}, "Clip must come before any callable"),
        ({"transforms": {"wav": [DecodeAudio(max_seconds=1), Clip(2)]}}, "longer than max_seconds"),
        ({"transforms": {"cls": DecodeAudio()}}, "takes encoded bytes, and `cls` holds Int64"),
        ({"transforms": {"wav": DecodeAudio(mono=False)}, "format": "arrow"}, "no place for the channels"),
        ({"transforms": {"wav": DecodeAudio()}, "columns": ["wav"], "resident": True}, "fixed-width"),
    ],
)
def test_what_cannot_work_is_refused_at_construction(shard, options, reason):
    with pytest.raises(shardfeed.UsageError, match=reason):
        shardfeed.Loader(shard([GOOD]), batch_size=1, **options)


@pytest.mark.parametrize(
    "make", [lambda: DecodeAudio(0), lambda: DecodeAudio(on_error="skip"), lambda: Clip(0), lambda: RandomClip("1")]
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(shardfeed.UsageError, match="must be"):
        make()

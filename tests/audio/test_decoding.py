"""Decoding, resampling and clipping, beside libsndfile."""

import io

import numpy as np
import pytest
import soundfile

import shardfeed
from audio.sounds import KINDS, encode, reference, sound, tone
from shardfeed import Clip, DecodeAudio, RandomClip

LOSSLESS = [
    *(("WAV", codec) for codec in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")),
    *(("FLAC", codec) for codec in ("PCM_S8", "PCM_16", "PCM_24")),
    ("WAVEX", "PCM_24"),
]


@pytest.mark.parametrize("kind", LOSSLESS, ids="-".join)
def test_lossless_formats_equal_libsndfile(batches, kind):
    for channels in (1, 2, 6):
        contents = [encode(sound(frames, channels), 22050, kind) for frames in (1, 4096, 10_001)]
        (batch,) = batches(contents, DecodeAudio(mono=False))
        assert (batch["wav"].dtype, batch["wav"].shape) == (np.float32, (3, channels, 10_001))
        assert (batch["wav_length"].dtype, batch["wav_length"].tolist()) == (np.int64, [1, 4096, 10_001])
        for row, length, content in zip(batch["wav"], batch["wav_length"], contents, strict=True):
            assert np.array_equal(row[:, :length], reference(content))
            assert not row[:, length:].any()


@pytest.mark.parametrize("kind", ["mp3", "vorbis", "opus"])
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 1), (24000, 2), (48000, 2)])
def test_lossy_formats_line_up_with_libsndfile(decode, kind, rate, channels):
    for frames in (2000, 60_001):
        content = encode(sound(frames, channels), rate, kind)
        ours = decode(content, DecodeAudio(mono=False))
        assert ours.shape == (channels, frames)
        assert np.abs(ours - reference(content)).max() < 1e-4


def changing(frames):
    """Two channels that are in turn silent, alike, opposite, apart, noisy, coarse and struck."""
    random = np.random.default_rng(0)
    apart = sound(frames, 2)
    first = apart[:, :1]
    struck = apart * 2 * np.exp(-(np.arange(frames) % 1500) / 60)[:, None]
    near = [first + apart * weights for weights in ([0, 0.02], [0.02, 0])]
    noise = random.uniform(-0.9, 0.9, apart.shape)
    return np.concatenate([0 * apart, *near, first * [1, -1], apart, noise, (apart * 64).round() / 64, struck])


@pytest.mark.parametrize("level", [0, 0.4, 0.7, 1])
@pytest.mark.parametrize("codec", ["PCM_16", "PCM_24"])
def test_each_way_to_code_a_flac_frame_is_exact(decode, level, codec):
    content = encode(changing(20_000), 50_001, ("FLAC", codec), compression_level=level)
    assert np.array_equal(decode(content, DecodeAudio(mono=False)), reference(content))


@pytest.mark.parametrize("rate", [8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000])
def test_each_way_to_code_an_mp3_granule_agrees(decode, rate):
    for mode, level in [("VARIABLE", 0), ("VARIABLE", 0.8), ("CONSTANT", 0), ("CONSTANT", 0.6)]:
        content = encode(changing(4000), rate, "mp3", bitrate_mode=mode, compression_level=level)
        assert np.abs(decode(content, DecodeAudio(mono=False)) - reference(content)).max() < 1e-4


def test_an_mp3_with_intensity_stereo_is_decoded_too(decode):
    content = bytearray(encode(sound(20_000, 2), 48000, "mp3", bitrate_mode="CONSTANT", compression_level=0))
    plain = reference(bytes(content))
    # No free encoder writes it, so the last packets, of 960 bytes each, are marked as having it.
    for start in range(len(content) - 5 * 960, len(content), 960):
        assert content[start : start + 2] == b"\xff\xfb"
        content[start + 3] = content[start + 3] & 0x2F | 0x50
    ours = decode(bytes(content), DecodeAudio(mono=False))
    assert ours.shape == plain.shape
    assert np.abs(ours - plain)[:, :12_000].max() < 1e-4


def test_mono_is_the_mean_of_the_channels(decode):
    content = encode(sound(5000, 2), kind="flac")
    assert np.array_equal(decode(content, DecodeAudio()), reference(content).mean(axis=0))


def test_an_mp3_with_no_stated_length_is_counted(decode):
    content = encode(np.concatenate([np.zeros((40_000, 1)), sound(40_000)]), 44100, "mp3", bitrate_mode="VARIABLE")
    bare = content[content.index(b"\xff\xfb", 4) :]
    assert b"Xing" not in bare[:200]
    whole = decode(bare, DecodeAudio())
    # With the header goes the record of the encoder's delay.
    assert np.abs(whole[1105:][:80_000] - reference(content)[0]).max() < 1e-4
    tagged = b"ID3\4\0\0\0\0\0\x10" + bytes(16) + bare + b"TAG" + bytes(125)
    assert np.array_equal(decode(tagged, DecodeAudio()), whole)


def test_files_that_were_written_to_a_pipe_have_their_length(decode):
    wav, flac = (encode(sound(9000), kind=kind) for kind in ("wav", "flac"))
    for piped in (wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:], flac[:22] + bytes(4) + flac[26:]):
        assert np.array_equal(decode(piped, DecodeAudio()), reference(wav if piped[0] == wav[0] else flac)[0])


def test_a_flac_may_have_id3_tags(decode):
    content = encode(sound(9000), kind="flac")
    for before in (b"", b"ID3\4\0\0\0\0\0\x10" + bytes(16)):
        assert np.array_equal(decode(before + content + b"TAGtitle" + bytes(120), DecodeAudio()), reference(content)[0])


def test_a_file_with_no_frames_has_length_0(batches):
    empty = io.BytesIO()
    soundfile.write(empty, np.zeros(0), 8000, format="WAV")
    (batch,) = batches([empty.getvalue()], DecodeAudio(16000))
    assert (batch["wav"].shape, batch["wav_length"].tolist()) == ((1, 0), [0])


@pytest.mark.parametrize(
    ("stored", "wanted"), [(44100, 16000), (48000, 16000), (22050, 16000), (8000, 16000), (44100, 48000), (11127, 8000)]
)
def test_resampling_keeps_a_tones_level_and_phase(batches, stored, wanted):
    pitches = [share * min(stored, wanted) / 2 for share in (0.02, 0.5, 0.9)]
    (batch,) = batches([encode(tone(each, stored), stored, ("WAV", "FLOAT")) for each in pitches], DecodeAudio(wanted))
    assert batch["wav_length"].tolist() == [wanted] * 3
    for row, pitch in zip(batch["wav"], pitches, strict=True):
        assert np.abs(row - tone(pitch, wanted))[400:-400].max() < 1e-5


@pytest.mark.parametrize("stored", [22050, 44100, 48000])
def test_what_the_new_rate_cannot_hold_is_100_db_down(batches, stored):
    pitches = [8050, 9000, 0.49 * stored]
    (batch,) = batches([encode(tone(each, stored), stored, ("WAV", "FLOAT")) for each in pitches], DecodeAudio(16000))
    assert np.abs(batch["wav"][:, 400:-400]).max() < 0.5e-5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("stored", "wanted"), [(48000, None), (48000, 16000), (16000, 22050)])
def test_a_clip_is_that_part_of_the_whole(shard, kind, stored, wanted):
    rate = wanted or stored
    transforms = {
        "wav": DecodeAudio(wanted),
        "start": shardfeed.From("wav", Clip(0.25)),
        "part": shardfeed.From("wav", RandomClip(0.25)),
    }
    source = shard([encode(sound(3 * stored, 2), stored, kind)])
    with shardfeed.Loader(source, batch_size=12, indices=[0] * 12, format="numpy", transforms=transforms) as loader:
        (batch,) = loader
    whole, frames = batch["wav"][0], batch["part"].shape[1]
    assert abs(frames - rate / 4) <= 0.5
    assert np.array_equal(batch["start"][0], whole[:frames])
    windows = np.lib.stride_tricks.sliding_window_view(whole[: len(whole) - frames + 24], 24)
    starts = [np.abs(windows - part[:24]).sum(axis=1).argmin() for part in batch["part"]]
    assert len(set(starts)) == 12
    for part, start in zip(batch["part"], starts, strict=True):
        assert np.abs(part - whole[start : start + frames]).max() <= (1e-3 if kind == "opus" else 0)


@pytest.mark.parametrize("kind", ["flac", "mp3", "vorbis"])
def test_a_clip_does_not_decode_the_rest(batches, kind):
    content = bytearray(encode(sound(640_000), kind=kind))
    start = reference(bytes(content))[0, :16000]
    content[len(content) // 4 : len(content) // 4 + 3000] = bytes(3000)
    assert np.abs(batches([bytes(content)], DecodeAudio(), Clip(1))[0]["wav"][0] - start).max() < 1e-4
    with pytest.raises(shardfeed.UnreadableError, match="`key0`"):
        batches([bytes(content)], DecodeAudio())


@pytest.mark.parametrize("step", [Clip, RandomClip])
def test_a_short_file_is_padded_to_the_clip(batches, step):
    content = encode(sound(3000))
    (batch,) = batches([content], DecodeAudio(), step(0.5))
    assert (batch["wav"].shape, batch["wav_length"].tolist()) == ((1, 8000), [3000])
    assert np.array_equal(batch["wav"][0], np.pad(reference(content)[0], (0, 5000)))

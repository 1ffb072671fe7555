"""Audio files, written and read by libsndfile."""

import io

import numpy as np
import soundfile

KINDS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
}


def tone(hertz, rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def sound(frames, channels=1, seed=0):
    """A glide with noise, so that no two parts are alike. It is `[frames, channels]`."""
    random = np.random.default_rng(seed)
    at = np.arange(frames)[:, None]
    glide = np.sin(at * random.uniform(0.03, 0.1, channels) + 40 * np.sin(at / 9000))
    return 0.4 * glide + random.normal(0, 0.03, (frames, channels))


def encode(samples, rate=16000, kind="wav", **options):
    container, codec = KINDS.get(kind, kind)
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", rate, samples[0].size, codec, format=container, **options) as writer:
        # Its Vorbis encoder takes as much stack as it is given samples.
        for start in range(0, len(samples), 16384):
            writer.write(samples[start : start + 16384])
    return file.getvalue()


def reference(content):
    """`[channels, frames]`"""
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].T

"""Audio is decoded straight from a media folder."""

import io
import zipfile

import numpy as np
import soundfile

import shardfeed


def test_a_zip_of_class_folders_gives_waveforms_labels_and_transcripts(tmp_path):
    waves = {"no/a.1.flac": np.arange(800, dtype=np.int16), "yes/b.2.flac": -np.arange(500, dtype=np.int16)}
    with zipfile.ZipFile(tmp_path / "words.zip", "w") as archive:
        archive.writestr("metadata.csv", "file_name,text\nyes/b.2.flac,Yes\nno/a.1.flac,No\n")
        for name, wave in waves.items():
            soundfile.write(file := io.BytesIO(), wave, 8000, format="FLAC")
            archive.writestr(name, file.getvalue())
    options = {"batch_size": 2, "format": "numpy", "transforms": {"audio": shardfeed.DecodeAudio()}}
    with shardfeed.Loader(tmp_path / "words.zip", **options) as loader:
        [batch] = loader
    assert (batch["label"].tolist(), batch["text"], batch["audio_length"].tolist()) == (
        [0, 1],
        ["No", "Yes"],
        [800, 500],
    )
    for found, wave in zip(batch["audio"], waves.values(), strict=True):
        assert np.array_equal(found[: len(wave)] * 32768, wave)

"""The examples that train on audio."""

import re
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from support import REPO

from audio.sounds import encode, tone


def test_the_classifier_tells_low_from_high(cli, tmp_path):
    rows = [
        {"audio": encode(tone(pitch + 9 * at, 22050, 0.3 + at / 50), 22050, "flac"), "label": label}
        for label, pitch in enumerate([300, 3000])
        for at in range(16)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "tones.parquet")
    arguments = ["tones.parquet", "--classes=2", "--seconds=0.25", "--epochs=20"]
    output = cli.spawn(sys.executable, REPO / "examples/audio_classifier.py", *arguments).finish(timeout=200).stdout
    assert float(re.search(r"epoch 20: loss ([\d.]+)", output)[1]) < 0.1


def test_the_recogniser_learns_a_language_of_tones(cli, tmp_path):
    def spoken(word):
        return encode(np.concatenate([tone(900 * (1 + "abc".index(each)), 16000, 0.1) for each in word]), kind="mp3")

    words = ["ab", "ba", "abc", "cab", "bc", "acb", "ca", "bca"]
    rows = [{"audio": {"bytes": spoken(word), "path": f"{word}.mp3"}, "text": word} for word in words]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "words.parquet")
    script = REPO / "examples/speech_recognition.py"
    output = cli.spawn(sys.executable, script, "words.parquet", "--epochs=150").finish(timeout=200).stdout
    said, heard = re.search(r"said '(.*)', heard '(.*)'", output).groups()
    assert said == heard

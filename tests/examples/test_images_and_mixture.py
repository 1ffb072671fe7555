"""examples/image_classifier.py and examples/mixture.py"""

import re
import sys

from PIL import Image
from support import REPO, data
from support.pictures import encode


def test_the_classifier_tells_red_from_blue(cli, tmp_path):
    files = {
        f"{color}/{at}.jpg": encode(Image.new("RGB", (60 + at, 50), color))
        for color in ("red", "blue")
        for at in range(16)
    }
    arguments = [data.write_all(tmp_path / "colors", files), "--classes=2", "--size=32", "--epochs=5"]
    output = cli.spawn(sys.executable, REPO / "examples/image_classifier.py", *arguments).finish(timeout=200).stdout
    assert float(re.search(r"epoch 5: loss ([\d.]+)", output)[1]) < 0.1


def test_the_mixture_has_its_weights_and_resumes(cli, tmp_path):
    for name, files in {
        "web": data.shards(2),
        "code": data.shards(1, start=500),
        "tokenizer": data.tokenizer_files(),
    }.items():
        data.write_all(tmp_path / name, files)
    arguments = ["web=3", "code=1", "--tokenizer=./tokenizer", "--seq-len=7"]
    assert cli.spawn(sys.executable, REPO / "examples/mixture.py", *arguments).finish().stdout.splitlines() == [
        "75.0% of the first 600 sequences are from web",
        "25.0% of the first 600 sequences are from code",
        "three ranks resume with the same next step: True",
        "then the sources give 300 300 sequences",
    ]

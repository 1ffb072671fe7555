"""The example that decodes videos in a callable."""

import sys

import av
import numpy as np
from support import REPO


def write_video(path, channel, length):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=32, height=32)
        for at in range(length):
            pixels = np.zeros((32, 32, 3), np.uint8)
            pixels[:, at : at + 12, channel] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def test_the_example_tells_red_videos_from_blue(cli, tmp_path):
    for color, channel in [("red", 0), ("blue", 2)]:
        for length in range(3, 11):
            write_video(tmp_path / f"videos/{color}/{length}.mp4", channel, length)
    small = ["--frames=4", "--size=16", "--epochs=6", "--workers=1"]
    output = cli.spawn(sys.executable, REPO / "examples/video_frames.py", "videos", *small).finish(timeout=200).stdout
    assert output.splitlines()[-1] == "epoch 6: accuracy 100.0%"

"""Seeded pictures with the smooth areas, edges and grain of photographs."""

import io
import tarfile

import numpy as np
from PIL import Image, ImageDraw


def picture(width, height, seed=0):
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(30, 226, (5, 6, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    for _ in range(8):
        (left, right), (top, bottom) = (sorted(rng.integers(side, size=2)) for side in (width, height))
        ImageDraw.Draw(image).ellipse((left, top, right, bottom), fill=tuple(rng.integers(30, 226, 3)))
    return Image.fromarray(np.clip(np.asarray(image) + rng.normal(0, 6, (height, width, 1)), 0, 255).astype(np.uint8))


def encode(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()

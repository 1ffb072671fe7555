"""One kernel that crops, resizes and flips a whole batch of images of different sizes, with PIL's filters."""

# Triton reads annotations as its own types, and has none for mypy.
# mypy: ignore-errors
# ruff: noqa: ANN001, ANN202

import torch
import triton
import triton.language as tl

_TILE = 256


def resample(sources: torch.Tensor, windows: torch.Tensor, out: torch.Tensor) -> None:
    """`sources` has for each uint8 image its address, its three strides and its row of `out`.

    `windows` has its numbers as `device.rs` lays them out.
    """
    _, channels, height, width = out.shape
    grid = (len(sources) * triton.cdiv(height * width, _TILE),)
    _resample[grid](sources, windows, out, *out.stride(), height, width, CHANNELS=channels, TILE=_TILE)


@triton.jit
def _weight(distance, bicubic):
    x = tl.abs(distance)
    cubic = tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, tl.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0.0))
    return tl.where(bicubic, cubic, tl.maximum(1 - x, 0.0))


@triton.jit
def _reach(axis, results, bicubic):
    """Along one axis: each result's centre and its first and end pixel, the filter's spread, and the most taps."""
    spread = tl.load(axis + 4)
    radius = tl.where(bicubic, 2.0, 1.0) * spread
    centre = tl.load(axis + 2) + tl.load(axis + 3) * (results + 0.5)
    first = tl.maximum(tl.floor(centre - radius + 0.5), tl.load(axis)).to(tl.int32)
    end = tl.minimum(tl.floor(centre + radius + 0.5), tl.load(axis + 1)).to(tl.int32)
    return centre, first, end, spread, tl.ceil(2 * radius).to(tl.int32)


@triton.jit
def _level(value):
    return tl.minimum(tl.maximum(tl.floor(value + 0.5), 0.0), 255.0)


@triton.jit
def _resample(
    sources,
    windows,
    out,
    out_row,
    out_channel,
    out_down,
    out_across,
    height,
    width,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
):
    tiles = tl.cdiv(height * width, TILE)
    image = tl.program_id(0) // tiles
    at = tl.program_id(0) % tiles * TILE + tl.arange(0, TILE)
    inside = at < height * width
    y, x = at // width, at % width

    source, window = sources + image * 5, windows + image * 15
    pixels = tl.load(source).to(tl.pointer_type(tl.uint8))
    plane = tl.load(source + 1).to(tl.int32)
    line = tl.load(source + 2).to(tl.int32)
    pitch = tl.load(source + 3).to(tl.int32)
    transposed, bicubic = tl.load(window + 3) != 0, tl.load(window + 4) != 0
    centre_y, first_y, end_y, spread_y, taps_y = _reach(window + 5, tl.where(transposed, x, y), bicubic)
    centre_x, first_x, end_x, spread_x, taps_x = _reach(window + 10, tl.where(transposed, y, x), bicubic)

    zeros = tl.zeros([TILE], tl.float32)
    red, green, blue, total = zeros, zeros, zeros, zeros
    for down in range(taps_y):
        row = first_y + down
        in_row = inside & (row < end_y)
        row_weight = _weight((row + 0.5 - centre_y) / spread_y, bicubic)
        for across in range(taps_x):
            column = first_x + across
            counts = in_row & (column < end_x)
            weight = tl.where(counts, row_weight * _weight((column + 0.5 - centre_x) / spread_x, bicubic), 0.0)
            pixel = pixels + row * line + column * pitch
            total += weight
            red += weight * tl.load(pixel, counts, 0).to(tl.float32)
            if CHANNELS == 3:
                green += weight * tl.load(pixel + plane, counts, 0).to(tl.float32)
                blue += weight * tl.load(pixel + 2 * plane, counts, 0).to(tl.float32)

    total = tl.where(inside, total, 1.0)
    target = out + tl.load(source + 4) * out_row + y * out_down + x * out_across
    tl.store(target, _level(red / total).to(tl.uint8), inside)
    if CHANNELS == 3:
        tl.store(target + out_channel, _level(green / total).to(tl.uint8), inside)
        tl.store(target + 2 * out_channel, _level(blue / total).to(tl.uint8), inside)

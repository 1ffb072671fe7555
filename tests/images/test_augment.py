"""The steps that change an image's looks, beside torchvision: each operation, and how often it is drawn."""

import collections

import numpy as np
import pytest
import torch
from support.pictures import encode, picture
from torchvision.transforms import InterpolationMode, v2

import shardfeed
from shardfeed import ColorJitter, DecodeImage, GaussianBlur, Normalize, RandAugment, RandomApply, RandomErasing

PHOTO = picture(53, 38)
PNG = encode(PHOTO, "PNG")


def tensor(image):
    return v2.functional.pil_to_tensor(image)


def both(name, *args, **options):
    return getattr(shardfeed, name)(*args, **options), getattr(v2, name)(*args, **options)


def theirs(step, image, count):
    torch.manual_seed(0)
    return np.array([step(image).numpy() for _ in range(count)])


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("name", "options", "levels"),
    [
        *(
            ("ColorJitter", {kind: (by, by)}, 1)
            for kind in ("brightness", "contrast", "saturation")
            for by in (0, 0.6, 1.7)
        ),
        *(("ColorJitter", {"hue": (by, by)}, 1) for by in (-0.5, -0.1, 0.03, 0.4)),
        ("RandomGrayscale", {"p": 1}, 1),
        ("RandomSolarize", {"threshold": 128, "p": 1}, 0),
        ("RandomSolarize", {"threshold": 99.5, "p": 1}, 0),
        ("RandomVerticalFlip", {"p": 1}, 0),
        *(
            ("GaussianBlur", {"kernel_size": size, "sigma": by}, 1)
            for size in (1, 23, (3, 9))
            for by in (0.1, 0.8, 5.0)
        ),
    ],
    ids=str,
)
def test_an_operation_at_a_fixed_strength_is_torchvisions(render, name, options, levels, mode):
    ours, step = both(name, **options)
    image = PHOTO.convert(mode)
    (result,) = render([encode(image, "PNG")], DecodeImage(mode), ours)
    assert np.abs(result.astype(int) - step(tensor(image)).numpy()).max() <= levels


@pytest.mark.parametrize(
    ("name", "options", "mode"),
    [
        ("RandAugment", {"num_ops": 1}, "RGB"),
        ("RandAugment", {"num_ops": 1, "magnitude": 20}, "L"),
        ("RandAugment", {"num_ops": 1, "magnitude": 30, "fill": (9, 120, 250)}, "RGB"),
        (
            "RandAugment",
            {"num_ops": 1, "magnitude": 15, "interpolation": InterpolationMode.BILINEAR, "fill": 128},
            "RGB",
        ),
        ("RandAugment", {"num_ops": 1, "magnitude": 5, "interpolation": InterpolationMode.BICUBIC}, "RGB"),
        ("TrivialAugmentWide", {"num_magnitude_bins": 3}, "RGB"),
    ],
    ids=str,
)
def test_a_policy_gives_torchvisions_results_as_often_as_it_does(render, name, options, mode):
    """On PIL images. Its tensors round a warp's ties and blend its edges in another way."""
    ours, step = both(name, **options)
    image, count = PHOTO.convert(mode), 3000
    known, expected = np.unique(theirs(v2.Compose([step, v2.PILToTensor()]), image, count), axis=0, return_counts=True)
    results = render([encode(image, "PNG")] * count, DecodeImage(mode), ours, batch_size=500)
    found = np.zeros(len(known))
    for result, times in zip(*np.unique(results, axis=0, return_counts=True), strict=True):
        distances = np.abs(known - result.astype(int)).mean((1, 2, 3))
        assert distances.min() < 0.6
        found[distances.argmin()] += times
    # Results that differ only by rounding count as one.
    alike = np.array([np.abs(known - each.astype(int)).mean((1, 2, 3)) < 0.6 for each in known])
    assert (np.abs(alike @ found - alike @ expected) < 4 * np.sqrt(2 * alike @ expected)).all()


def spread(images):
    """Quantiles of each image's mean colour, contrast and sharpness."""
    images = np.array(images, float)
    measures = np.c_[images.mean((2, 3)), images.std((1, 2, 3)), np.abs(np.diff(images)).mean((1, 2, 3)) * 5]
    return np.quantile(measures, [0.1, 0.3, 0.7, 0.9], axis=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda steps: steps.RandAugment(num_ops=3, magnitude=12),
        lambda steps: steps.TrivialAugmentWide(),
        lambda steps: steps.ColorJitter(0.8, 0.8, 0.8, 0.2),
        lambda steps: steps.GaussianBlur(9),
        lambda steps: steps.RandomGrayscale(0.2),
        lambda steps: steps.RandomSolarize(100, 0.8),
        lambda steps: steps.RandomApply([steps.ColorJitter(0.5), steps.RandomGrayscale(1)], 0.8),
    ],
)
def test_draws_are_spread_as_torchvisions_are(render, make):
    ours = render([PNG] * 3000, DecodeImage(), make(shardfeed), batch_size=500)
    assert np.abs(spread(ours) - spread(theirs(make(v2), tensor(PHOTO), 3000))).max() < 6


@pytest.mark.parametrize("normalized", [False, True])
def test_erased_boxes_are_spread_as_torchvisions_are(render, normalized):
    def boxes(images):
        erased = [(image == np.array([1, 2, 3])[:, None, None]).all(0) for image in images]
        edges = np.array([[*np.argwhere(each)[0], *np.argwhere(each)[-1], each.sum()] for each in erased if each.any()])
        sides = edges[:, 2:4] - edges[:, :2] + 1
        assert np.array_equal(sides.prod(1), edges[:, 4])
        measures = np.c_[edges[:, :2], sides]
        return np.r_[measures.mean(0), measures.std(0), 30 * len(edges) / len(images)]

    ours, step = both("RandomErasing", 0.7, ratio=(0.2, 2), value=(1, 2, 3))
    results = render([PNG] * 3000, DecodeImage(), *[Normalize()] * normalized, ours, batch_size=500)
    assert np.abs(boxes(results) - boxes(theirs(step, tensor(PHOTO), 3000))).max() < 1.2


def test_random_erasing_after_normalize_is_standard_normal_noise(render):
    (plain,) = render([PNG], DecodeImage(), Normalize())
    results = np.array(render([PNG] * 100, DecodeImage(), Normalize(), RandomErasing(1, value="random")))
    noise = results[results != plain]
    assert len(np.unique(noise)) > 0.95 * len(noise) > 50_000
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.02)


def test_steps_of_colour_move_no_crop_and_no_flip(render):
    crop, flip = shardfeed.RandomResizedCrop(16), shardfeed.RandomHorizontalFlip()
    idle = [
        RandomApply([ColorJitter(brightness=(1, 1.0001))]),
        shardfeed.RandomSolarize(255),
        shardfeed.RandomGrayscale(0),
    ]
    plain = render([PNG] * 50, DecodeImage(), crop, flip)
    assert np.abs(np.array(render([PNG] * 50, DecodeImage(), crop, *idle, flip), int) - plain).max() <= 1


def test_random_apply_takes_all_of_its_steps_or_none(render):
    step = RandomApply([shardfeed.RandomHorizontalFlip(1), shardfeed.RandomVerticalFlip(1)], 0.25)
    counts = collections.Counter(image.tobytes() for image in render([PNG] * 800, DecodeImage(), step))
    upright = tensor(PHOTO).numpy()
    assert set(counts) == {upright.tobytes(), upright[:, ::-1, ::-1].tobytes()}
    assert counts[upright.tobytes()] == pytest.approx(600, abs=50)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 2), (40, 3)])
def test_every_step_takes_the_smallest_images(render, size):
    steps = [RandAugment(4, 30, interpolation="bicubic"), ColorJitter(1, 1, 1, 0.5), GaussianBlur(23), RandomErasing(1)]
    results = render([encode(picture(*size), "PNG")] * 100, DecodeImage(), *steps)
    assert {image.shape for image in results} == {(3, size[1], size[0])}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", [None, torch.channels_last])
def test_normalize_gives_the_type_and_the_layout_asked_for(shard, dtype, layout):
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    steps = {"jpg": [DecodeImage(), Normalize(mean, std, dtype=dtype)]}
    (batch,) = shardfeed.Loader(shard([PNG] * 3), batch_size=3, transforms=steps, memory_format=layout)
    assert batch["jpg"].is_contiguous(memory_format=layout or torch.contiguous_format)
    assert torch.equal(batch["jpg"][2], v2.functional.normalize(tensor(PHOTO) / 255, mean, std).to(dtype))


@pytest.mark.parametrize(("format", "dtype"), [("numpy", np.float16), ("arrow", "float16"), ("jax", "bfloat16")])
def test_other_formats_have_half_types_too(shard, format, dtype):
    steps = {"jpg": [DecodeImage(), shardfeed.CenterCrop((38, 53)), Normalize(dtype=dtype)]}
    (batch,) = shardfeed.Loader(shard([PNG]), batch_size=1, transforms=steps, format=format)
    images = batch["jpg"].to_numpy_ndarray() if format == "arrow" else np.asarray(batch["jpg"])
    assert images.itemsize == 2
    assert np.abs(images[0].astype(float) - tensor(PHOTO).numpy() / 255).max() < 0.004


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        (lambda: [RandAugment(magnitude=31)], {}, "magnitude must be at most 30"),
        (lambda: [RandAugment(interpolation="lanczos")], {}, "nearest, bilinear, bicubic"),
        (lambda: [ColorJitter(hue=0.6)], {}, "hue must be from 0 to 0.5"),
        (lambda: [ColorJitter((2, 1))], {}, "a lower and an upper bound"),
        (lambda: [GaussianBlur(4)], {}, "must be odd"),
        (lambda: [GaussianBlur(3, 0)], {}, "sigma"),
        (lambda: [shardfeed.RandomSolarize(float("nan"))], {}, "from 0 to 255"),
        (lambda: [RandomErasing(value="random"), Normalize()], {}, "put it after Normalize"),
        (lambda: [RandomApply([Normalize()])], {}, "Normalize is not one"),
        (lambda: [Normalize(), ColorJitter(0.1)], {}, "last step but for RandomErasing"),
        (lambda: [Normalize(dtype=torch.int8)], {}, "dtype must be one of"),
        (lambda: [Normalize(dtype=torch.bfloat16)], {}, 'format="numpy" does not have'),
        (lambda: [], {"memory_format": "nhwc"}, "must be torch.channels_last"),
        (lambda: [], {"memory_format": torch.channels_last, "format": "jax"}, "sets strides"),
    ],
)
def test_steps_that_cannot_work_say_why(render, steps, options, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        render([PNG], DecodeImage(), *steps(), **options)

"""What callables get, what becomes of their results, and their random draws."""

import collections
import dataclasses
import random
import types

import numpy as np
import pytest
import torch
from PIL import Image
from support import data, pictures
from torchvision import tv_tensors
from torchvision.transforms import v2
from tqdm import tqdm

import shardfeed
from shardfeed import DecodeImage, From

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Boxes:
    boxes: object


def by_index(*loaders, column="image"):
    pairs = (zip(batch["index"].tolist(), batch[column], strict=True) for loader in loaders for batch in loader)
    return {index: np.asarray(value).tobytes() for batch in pairs for index, value in batch if index >= 0}


def albumentation():
    import albumentations as a

    return a.Compose([a.RandomCrop(24, 24), a.HorizontalFlip(), a.RandomBrightnessContrast(p=1)])


def inside_a_closure():
    transform = albumentation()
    return lambda image: transform(image=image.permute(1, 2, 0).numpy())["image"]


RANDOM = {
    "torchvision": lambda: v2.Compose([v2.RandomResizedCrop(24), v2.RandAugment()]),
    "albumentations": albumentation,
    "albumentations in a closure": inside_a_closure,
    "globals": lambda: lambda _: np.array([random.random(), np.random.rand(), shardfeed.rng().random()]),
}


@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_transform_is_the_same_at_any_world_size_and_after_a_resume(photos, make, kind):
    options = {"format": "torch", "shuffle": True, "transforms": {"image": [DecodeImage(), RANDOM[kind]()]}}
    alone = make(photos, **options)
    first, second = by_index(alone), by_index(alone)
    assert len({*first.values(), *second.values()}) == 24
    ranks = [make(photos, batch_size=1, rank=rank, world_size=2, num_workers=2 + rank, **options) for rank in (0, 1)]
    assert by_index(*ranks) == first
    next(iter(ranks[0]))
    resumed = make(photos, batch_size=5, **options)
    resumed.load_state_dict(ranks[0].state_dict())
    rest = by_index(resumed)
    assert len(rest) == 10
    assert rest.items() <= second.items()
    assert by_index(make(photos, seed=1, **options)).items().isdisjoint(first.items())


def test_no_two_draws_are_shared(numbered, make):
    def draw(before):
        drawn = [random.random(), np.random.rand(), torch.rand(1).item(), shardfeed.rng().random()]
        return [*(before if isinstance(before, list) else []), *drawn]

    steps = {"id": [draw, draw], "other": From("id", [draw, draw])}
    for source, options in [
        (numbered(3), {"indices": [1, 1, 2, 1]}),
        (shardfeed.Mix({numbered(2): 1, numbered(1): 1}, epoch_size=4), {}),
    ]:
        (batch,) = make(source, transforms=steps, **options)
        assert len(np.unique(np.float32([batch["id"], batch["other"]]).round(6))) == 4 * 2 * 8


def test_rng_never_changes_and_needs_no_worker(numbered, make):
    steps = {"id": lambda _: shardfeed.rng().integers(1000)}
    for workers in (0, 1):
        assert next(iter(make(numbered(4), transforms=steps, num_workers=workers)))["id"].tolist() == [
            188,
            290,
            86,
            433,
        ]
    with pytest.raises(shardfeed.UsageError, match="only inside a callable"):
        shardfeed.rng()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("format", "kind"), [("torch", torch.Tensor), ("numpy", np.ndarray)])
def test_arrays_of_one_shape_are_stacked_and_the_rest_stay_lists(photos, either, workers, format, kind):
    steps = {
        "image": [DecodeImage(), lambda image: (type(image), tuple(image.shape))],
        "corner": From("image", [DecodeImage(), lambda image: np.asarray(image)[:, :2, ::-1][..., :3]]),
        "whole": From("image", [DecodeImage(), lambda image: image]),
        "label": lambda label: label + 1,
    }
    batch = next(iter(either(photos, format=format, transforms=steps, num_workers=workers)))
    assert batch["image"] == [(kind, (3, 36, 40 + at)) for at in range(4)]
    assert (type(batch["corner"]), batch["corner"].shape, batch["label"].tolist()) == (kind, (4, 3, 2, 3), [1] * 4)
    assert isinstance(batch["whole"], list)
    np.testing.assert_equal(np.asarray(batch["whole"][2]).transpose(1, 2, 0), np.asarray(pictures.picture(42, 36, 2)))


def test_text_tokens_and_nulls_reach_a_callable(make, tokenizer, tmp_path):
    path = data.write(tmp_path / "a.jsonl", data.jsonl([{"text": "the row", "x": None}, {"text": "of", "x": 2}]))
    (batch,) = make(path, transforms={"text": str.upper, "x": lambda x: np.float32(x or -1)})
    assert (batch["text"], batch["x"].tolist()) == (["THE ROW", "OF"], [-1, 2])
    (batch,) = make(path, tokenizer=tokenizer, transforms={"input_ids": lambda ids: np.array([*ids, 0][:2])})
    assert batch["input_ids"].tolist() == [[2, 11], [3, 0]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_native_steps_may_follow_a_callable(photos, make, dtype):
    def first(*steps):
        options = {"format": "torch", "memory_format": torch.channels_last}
        return next(iter(make(photos, transforms={"image": [*steps, *later]}, **options)))["image"]

    later = [shardfeed.Resize((20, 24)), shardfeed.Normalize(0.5, 0.2, dtype=dtype)]
    expected = first(DecodeImage())
    for steps in [(DecodeImage(), torch.clone), (DecodeImage(), v2.ToPILImage()), (bytes, DecodeImage())]:
        found = first(*steps)
        assert found.is_contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_mask_follows_the_crops_on_both_sides_of_a_callable(make, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(30, 30), dtype=np.uint8)
    png = pictures.encode(Image.fromarray(pixels), "PNG")
    source = data.write(tmp_path / "a.tar", pictures.tar({f"{at}.{name}": png for at in range(4) for name in "ab"}))

    def first(callable):
        crops = [shardfeed.RandomCrop(20), callable, shardfeed.RandomCrop(9), shardfeed.RandomHorizontalFlip()]
        return next(iter(make(source, transforms={"a": [DecodeImage("GRAY"), *crops], "b": shardfeed.Like("a")})))

    batch = first(lambda image: 255 - image)
    np.testing.assert_equal(255 - batch["a"], batch["b"])
    assert len({mask.tobytes() for mask in batch["b"]}) == 4
    with pytest.raises(shardfeed.UsageError, match="mask would not line up"):
        first(lambda image: image[:, 1:])


def test_map_may_return_anything_and_arrays_cross_as_they_are(numbered, make):
    def collate(batch):
        grid = torch.arange(120.0).view(2, 3, 4, 5) + batch["id"][0]
        boxes = tv_tensors.BoundingBoxes([[0, 0, 2, 2]], format="XYWH", canvas_size=(9, 9))
        tensors = [grid.contiguous(memory_format=torch.channels_last), grid[..., ::2].bfloat16(), grid[:0], grid.sum()]
        return Pair(tensors, {"boxes": Boxes(boxes), "many": [np.full(at, at) for at in range(1500)], "ok": grid > 9})

    here, there = (next(iter(make(numbered(4), format="torch", map=collate, num_workers=n))) for n in (0, 1))
    torch.testing.assert_close([there.x, there.y["ok"]], [here.x, here.y["ok"]])
    np.testing.assert_equal(there.y["many"], here.y["many"])
    assert there.x[0].is_contiguous(memory_format=torch.channels_last)
    assert there.y["boxes"].boxes.canvas_size == (9, 9)
    there.y["many"][3] += 1


def test_arrays_stay_out_of_the_pickle():
    from shardfeed._user.channel import pack

    arrays = [np.ones((500, 500)).T[::2], torch.ones(500, 500).T, tv_tensors.Image(torch.ones(3, 500, 500))]
    assert pack(arrays)[0].nbytes < 2000


def test_map_in_arrow_and_jax(numbered, make):
    import jax
    import pyarrow.compute as pc

    loader = make(numbered(6), format="arrow", map=lambda rows: rows.filter(pc.field("id") > 1))
    assert [rows["id"].to_pylist() for rows in loader] == [[2, 3], [4, 5]]
    loader = make(numbered(4), format="jax", map=lambda batch: [batch["id"] * 2], map_on_device=lambda it: it[0] + 1)
    (batch,) = loader
    assert (isinstance(batch, jax.Array), batch.tolist()) == (True, [1, 3, 5, 7])


def test_map_on_device_repeats_and_leaves_the_loops_generators_alone(numbered, make):
    def mix(batch):
        return batch["id"] + torch.rand(1) + np.random.rand() + shardfeed.rng().random()

    before = torch.get_rng_state(), np.random.get_state()[2]
    first, again = (torch.cat(list(make(numbered(8), format="torch", map_on_device=mix))) for _ in range(2))
    assert torch.equal(first, again)
    assert len((first - torch.arange(8)).round(decimals=3).unique()) == 2
    assert (torch.equal(before[0], torch.get_rng_state()), before[1]) == (True, np.random.get_state()[2])


def test_callables_under_windows_and_a_limit(numbered, make):
    options = {"shuffle": shardfeed.Windowed(2), "cache_limit": "50MB"}
    source = numbered(*[7] * 9)
    expected = [batch["id"].tolist() for batch in make(source, **options)]
    assert list(make(source, map=lambda batch: batch["id"].tolist(), num_workers=3, **options)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": len}, r'no argument `transform`\nhint: .*transforms=\{"image"'),
        ({"collate_fn": len}, "map="),
        ({"num_worker": 2}, "did you mean `num_workers`"),
        ({"hold_out": 2}, "did you mean `holdout`"),
        ({"where": len}, "must be SQL"),
        ({"transforms": v2.RandAugment()}, "maps columns to steps"),
        ({"transforms": {"id": v2.RandAugment}}, r"make a step of it: RandAugment\(…\)"),
        ({"transforms": {"nope": len}}, "no column `nope`"),
        ({"transforms": {"id": len}, "format": "arrow"}, "use map"),
        ({"map": 3}, "map must be a function"),
        ({"map": len, "format": "torch", "resident": True}, "use map_on_device"),
        ({"map": len, "num_workers": -1}, "num_workers"),
    ],
)
def test_a_near_miss_leads_to_the_answer(numbered, make, options, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        make(numbered(4), **options)


@pytest.mark.parametrize(
    "loop",
    [
        "for step, (x, y) in enumerate(loader): pass",
        "x, y = next(iter(loader))",
        "for batch in loader:\n  print(1)\n  x, y = batch",
        "def train():\n for step, batch in enumerate(loader):\n  x, y = batch\ntrain()",
    ],
)
def test_a_batch_taken_for_a_tuple(numbered, make, loop):
    hint = r"a batch is a dict(.|\n)*batch\['id'\], batch\['text'\]"
    with pytest.warns(UserWarning, match=hint):
        exec(loop, {"loader": make(numbered(4), index=False)})
    with pytest.raises(shardfeed.UsageError, match=hint):
        exec("for x, y in loader: pass", {"loader": make(numbered(4), index=False)})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "loop",
    [
        "for step, batch in enumerate(loader): x, y = batch.values()",
        "for batch, (x, y) in zip(loader, [(1, 2)]): pass",
        "for batch in loader:\n  batch = 1, 2\n  x, y = batch",
        "first, = list(loader)",
        "first, = loader",
        "for x, y in pairs: pass",
    ],
)
def test_and_loops_that_do_no_such_thing(numbered, make, loop):
    loaders = {"loader": make(numbered(4), index=False), "pairs": make(numbered(4), map=lambda batch: (1, 2))}
    exec(loop, loaders)
    assert sum(loader.stats()["batches"] for loader in (loaders["loader"], loaders["pairs"])) == 1


@pytest.mark.parametrize(
    ("loop", "warnings"),
    [
        ("for x, y in tqdm(loader): pass", 1),
        ("for at, (x, y) in enumerate(tqdm(loader)): pass", 1),
        ("for batch in tqdm(loader): x, y = batch", 1),
        ("for at, batch in enumerate(tqdm(loader)): pass", 0),
        ("for batch in tqdm(loader): pass", 0),
    ],
)
def test_a_progress_bar_does_not_hide_a_batch_taken_for_a_tuple(numbered, make, recwarn, loop, warnings):
    exec(loop, {"loader": make(numbered(4), index=False), "tqdm": tqdm})
    assert sum("a batch is a dict" in str(each.message) for each in recwarn) == warnings


class OwnGenerator:
    def set_random_seed(self, seed):
        self.seed = seed


SHARED = OwnGenerator()
SETTINGS = types.ModuleType("settings")
SETTINGS.step = OwnGenerator()


class ByGlobal:
    def __call__(self, _):
        return SHARED.seed


class ByClass:
    step = OwnGenerator()

    def __call__(self, _):
        return self.step.seed


@pytest.mark.parametrize("step", [ByGlobal(), ByClass(), lambda _, *, of=SHARED: of.seed, lambda _: SETTINGS.step.seed])
def test_a_generator_behind_a_wrapper_is_seeded(numbered, make, step):
    seeds = [next(iter(make(numbered(4), batch_size=4, transforms={"id": step}, num_workers=n)))["id"] for n in (1, 2)]
    assert seeds[0] == seeds[1]
    assert len(set(seeds[0])) == 4

"""DecodeImage(device="cuda") beside the CPU's path. With no GPU the same code runs on the CPU, with libjpeg."""

import itertools
import threading

import pytest
import torch
import torchvision
from PIL import Image
from support import data
from support.pictures import encode, picture, tar

import shardfeed
from shardfeed import (
    CenterCrop,
    DecodeImage,
    From,
    Normalize,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    _devices,
)
from shardfeed._stages import decode

PHOTO = picture(93, 70)
BASELINE = [encode(picture(80 + 9 * at, 100 - 7 * at, at), quality=92, subsampling=at % 3) for at in range(6)]
GREY = encode(PHOTO.convert("L"))
FOR_THE_CPU = [
    encode(PHOTO, "PNG"),
    encode(PHOTO.convert("CMYK")),
    encode(PHOTO, progressive=True),
    encode(picture(3, 2)),
]
TRAINING = [RandomResizedCrop((12, 20)), RandomHorizontalFlip(), shardfeed.RandomVerticalFlip()]


def one_at_a_time(*args, lock=threading.Lock(), resample=decode.resample):  # noqa: B008
    """Triton's interpreter has global state."""
    with lock:
        resample(*args)


# For good, because a Loader's last batches ahead may be decoded after its test has ended.
decode.resample = one_at_a_time


@pytest.fixture(autouse=True)
def gpu_or_cpu(monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(_devices, "open_device", lambda _: _devices.Device(torch.device("cpu")))


@pytest.fixture
def decoded(monkeypatch):
    """The thread and the files of each call of the decoder."""
    calls, decode_jpeg = [], torchvision.io.decode_jpeg

    def noted(files, *rest):
        calls.append((threading.current_thread(), [file.numpy().tobytes() for file in files]))
        return decode_jpeg(files, *rest)

    monkeypatch.setattr(torchvision.io, "decode_jpeg", noted)
    return calls


@pytest.fixture
def open_loader(tmp_path):
    def make(contents, steps, decoder="cuda", decoding=(), **options):
        source = tmp_path / "images.tar"
        if not source.exists():
            data.write(source, tar({f"key{at}.jpg": content for at, content in enumerate(contents)}))
        first = DecodeImage(device=decoder, **dict(decoding))
        transforms = steps(first) if callable(steps) else {"jpg": [first, *steps]}
        options = {"batch_size": 4, "device": "cuda" if decoder == "cuda" else None, **options}
        return shardfeed.Loader(source, transforms=transforms, **options)

    return make


def assert_alike(ours, on_cpu, column="jpg", levels=1):
    """The decoders round differently, and spread colour differently."""
    ours, on_cpu = (torch.cat([batch[column].cpu().float() for batch in each]) for each in (ours, on_cpu))
    assert ours.shape == on_cpu.shape
    assert (ours - on_cpu).abs().mean((1, 2, 3)).max() * levels < 2.5


@pytest.mark.parametrize("mode", ["RGB", "GRAY"])
@pytest.mark.parametrize(
    "steps",
    [TRAINING, [Resize(24, "bicubic"), CenterCrop(17)], [shardfeed.RandomCrop(15)], [Resize((9, 11), antialias=False)]],
    ids=["training", "evaluation", "crop", "aliased"],
)
def test_the_draws_and_the_pixels_are_the_cpus(open_loader, decoded, steps, mode):
    contents, options = [*BASELINE, GREY], {"decoding": {"mode": mode}}
    assert_alike(open_loader(contents, steps, **options), open_loader(contents, steps, "cpu", **options))
    assert {file for _, files in decoded for file in files} == set(contents)
    assert threading.current_thread() not in {thread for thread, _ in decoded}


def test_what_the_gpu_cannot_take_is_exactly_the_cpus(open_loader, decoded):
    contents = [BASELINE[0], *FOR_THE_CPU, *FOR_THE_CPU, BASELINE[1]]
    ours, on_cpu = list(open_loader(contents, TRAINING)), list(open_loader(contents, TRAINING, "cpu"))
    assert_alike(ours, on_cpu)
    assert torch.equal(*(torch.cat([batch["jpg"].cpu() for batch in each])[1:-1] for each in (ours, on_cpu)))
    assert {file for _, files in decoded for file in files} == set(BASELINE[:2])
    assert [list(batch) for batch in ours] == [["__key__", "jpg"]] * 3


def test_exif_orientation_is_applied(open_loader):
    def turned(orientation):
        exif = Image.Exif()
        exif[0x0112] = orientation
        return encode(PHOTO, exif=exif, quality=92)

    contents, options = list(map(turned, range(1, 9))), {"decoding": {"apply_exif_orientation": True}}
    assert_alike(open_loader(contents, TRAINING, **options), open_loader(contents, TRAINING, "cpu", **options))


def test_views_share_one_decoding_and_are_finished_on_the_device(open_loader, decoded):
    def views(first):
        last = [Normalize(0.5, 0.25, dtype=torch.bfloat16), shardfeed.RandomErasing()]
        return {"a": From("jpg", [first, *TRAINING, *last]), "b": From("jpg", [first, RandomResizedCrop(9)])}

    options = {"columns": ["a", "b"], "memory_format": torch.channels_last, "batch_size": 6}
    ours, on_cpu = list(open_loader(BASELINE, views, **options)), list(open_loader(BASELINE, views, "cpu", **options))
    assert_alike(ours, on_cpu, "a", levels=255 * 0.25)
    assert_alike(ours, on_cpu, "b")
    assert decoded[0][1] == BASELINE
    assert ours[0]["a"].dtype == torch.bfloat16
    assert all(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in ours[0].values())


def test_a_resume_at_another_world_size_is_exact(open_loader):
    def pixels(batches):
        return {int(n): image.cpu() for batch in batches for n, image in zip(batch["index"], batch["jpg"], strict=True)}

    contents, options = [*BASELINE, *BASELINE[::-1], *FOR_THE_CPU], {"shuffle": True, "index": True}
    whole = pixels(open_loader(contents, TRAINING, **options))
    stopped = open_loader(contents, TRAINING, **options)
    resumed = pixels(itertools.islice(stopped, 1))
    for rank in range(2):
        loader = open_loader(contents, TRAINING, **options, batch_size=3, rank=rank, world_size=2)
        loader.load_state_dict(stopped.state_dict())
        resumed |= pixels(loader)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


BROKEN = {"cut": BASELINE[0][:900], "text": b"<html>", "no tables": BASELINE[0].replace(b"\xff\xdb", b"\xff\xe5")}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_file_is_named_or_replaced(open_loader, kind):
    contents = [*BASELINE[:5], BROKEN[kind], GREY]
    loader = open_loader(contents, TRAINING)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    with pytest.raises(shardfeed.UnreadableError, match=r"`key5` of `images\.tar`"):
        next(batches)
    assert loader.state_dict() == state
    options = {"decoding": {"on_error": "replace"}}
    ours = list(open_loader(contents, TRAINING, **options))
    assert_alike(ours, open_loader(contents, TRAINING, "cpu", **options))
    assert ours[1]["jpg_broken"].tolist() == [False, True, False]


def test_a_sound_file_that_the_decoder_refuses_goes_to_the_cpu(open_loader, monkeypatch):
    decode_jpeg = torchvision.io.decode_jpeg

    def choosy(files, *rest):
        if any(file.numpy().tobytes() == BASELINE[2] for file in files):
            raise RuntimeError("nvjpegDecodeBatched failed: 4")
        return decode_jpeg(files, *rest)

    monkeypatch.setattr(torchvision.io, "decode_jpeg", choosy)
    contents = [FOR_THE_CPU[0], *BASELINE]
    ours, on_cpu = list(open_loader(contents, TRAINING)), list(open_loader(contents, TRAINING, "cpu"))
    assert_alike(ours, on_cpu)
    assert torch.equal(ours[0]["jpg"][3].cpu(), on_cpu[0]["jpg"][3])


def test_a_batch_past_the_memory_budget_is_decoded_in_parts(open_loader, decoded, monkeypatch):
    monkeypatch.setattr(decode, "_BUDGET_BYTES", 60_000)
    assert_alike(open_loader(BASELINE, TRAINING, batch_size=6), open_loader(BASELINE, TRAINING, "cpu"))
    assert 1 < max(len(files) for _, files in decoded) <= 3


def test_steps_of_colour_go_to_the_cpu_with_a_warning(open_loader):
    steps = [*TRAINING, shardfeed.RandomGrayscale(0.5)]
    with pytest.warns(UserWarning, match="RandomGrayscale runs on the CPU"):
        loader = open_loader(BASELINE, steps)
    assert_alike(loader, open_loader(BASELINE, steps, "cpu"))


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        (TRAINING, {"device": None}, 'give the Loader device="cuda"'),
        ([Resize((8, 8))], {"resident": True}, "not resident=True"),
        ([Resize(8)], {}, "needs one size"),
        ([*TRAINING, Normalize(), shardfeed.RandomErasing(value="random")], {}, "erase with a number"),
    ],
)
def test_what_cannot_be_decoded_on_a_gpu_is_refused_at_once(open_loader, steps, options, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        open_loader(BASELINE, steps, **options)

"""`.npy` and `.npz`, as NumPy writes them."""

import gzip
import io
import json
import zipfile

import numpy as np
import pytest

import shardfeed

NUMBERS = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), **options)
    return file.getvalue()


def npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def any_bits(dtype, shape):
    dtype = np.dtype(dtype)
    bits = np.random.default_rng(0).integers(
        0, 2 if dtype.kind == "b" else 256, np.prod(shape) * dtype.itemsize, np.uint8
    )
    return bits.view(dtype).reshape(shape)


def as_given(array):
    """In the machine's byte order, and a complex number as its two parts."""
    array = np.ascontiguousarray(array.astype(array.dtype.newbyteorder("=")))
    return array.view(array.real.dtype).reshape(*array.shape, 2) if array.dtype.kind == "c" else array


def whole(source, **options):
    with shardfeed.Loader(source, batch_size=1 << 20, shuffle=False, format="numpy", **options) as loader:
        [batch] = loader
        return {name: values for name, values in batch.items() if name != "index"}


def assert_same(found, array):
    expected = as_given(array)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("kind", NUMBERS)
def test_every_type_keeps_its_bits_in_either_order_and_endianness(folder, kind):
    arrays = {
        f"{name}{order}{len(shape)}": np.asarray(any_bits(endian + kind, shape), order=order)
        for name, endian in [("little", "<"), ("big", ">")]
        for order in "CF"
        for shape in [(7,), (7, 3), (7, 2, 3, 4)]
    }
    files = folder({"all.npz": npz(**arrays), "one.npy": npy(arrays["bigF4"])})
    found = whole(files / "all.npz")
    assert list(found) == list(arrays)
    for name, array in arrays.items():
        assert_same(found[name], array)
    assert_same(whole(files / "one.npy")["value"], arrays["bigF4"])


@pytest.mark.parametrize("order", "CF")
def test_an_array_of_many_blocks_and_sweeps_shuffles_by_row(tmp_path, order):
    array = np.asarray(np.arange(70_000 * 250, dtype=np.float32).reshape(-1, 50, 5), order=order)
    np.save(tmp_path / "a.npy", array)
    with shardfeed.Loader(tmp_path / "a.npy", batch_size=4096, shuffle=True, index=True) as loader:
        seen = [np.array_equal(batch["value"].numpy(), array[batch["index"].numpy()]) for batch in loader]
    assert seen == [True] * 18


@pytest.mark.parametrize(
    "files",
    [
        {"a.npy": npy(np.eye(3), version=(2, 0))},
        {"a.npy": npy(np.eye(3), version=(3, 0))},
        {"A.NPY.gz": gzip.compress(npy(np.asfortranarray(np.eye(3))))},
        {"a.npz": npz(np.savez_compressed, value=np.eye(3))},
        {"a.npy": npy(np.eye(3)[:1]), "b.npy": npy(np.eye(3)[:0]), "c.npy": npy(np.eye(3)[1:]), "meta.json": b"{}"},
    ],
)
def test_however_it_was_saved_it_gives_the_same_rows(folder, files):
    assert_same(whole(folder(files))["value"], np.eye(3))


def test_records_texts_and_times_are_columns(load):
    fields = [("name", "U4"), ("raw", "S3"), ("día", "M8[D]"), ("at", ">M8[ms]"), ("xy", "f4", 2), ("n", ">i2")]
    rows = [("é😀", b"a\0b", "2024-02-29", "2020-01-01T01:02:03", (1, 2), -5), ("", b"", "NaT", "NaT", (3, 4), 7)]
    array = np.array(rows, np.dtype(fields, align=True))
    table = load({"a.npy": npy(array, version=(3, 0))})
    for name in array.dtype.names:
        assert table[name].to_pylist() == array[name].tolist()


def test_arrays_of_other_lengths_are_chosen_by_name(folder, origin):
    arrays = {"x_train": np.eye(5), "y_train": np.arange(5), "x_test": np.eye(2), "meta": np.array([{}])}
    url = origin.put("mnist.npz", npz(**arrays))
    with pytest.raises(shardfeed.UnreadableError, match=r"`x_train` has 5, `x_test` has 2\n.*`columns`"):
        whole(url, columns=["x_train", "x_test"])
    found = whole(url, columns=["x_train", "y_train"])
    assert_same(found["x_train"], arrays["x_train"])
    assert_same(found["y_train"], arrays["y_train"])


def test_a_single_value_in_an_archive_is_left_out_aloud(folder, cli):
    result = cli("inspect", folder({"a.npz": npz(x=np.eye(2), rate=16000)}))
    assert "leaving out `rate`: a single value" in result.stdout + result.stderr


def test_arrays_change_nothing_that_a_folder_gave_before(folder, load):
    files = {"a.npy": npy([1]), "b.npy": npy([2]), "rows.csv": b"n\n3\n"}
    assert load(files).to_pylist() == [{"n": 3}]
    assert whole(folder(files), file_format="npy")["value"].tolist() == [1, 2]


def test_a_manifest_reads_it_offline(origin, cli, tmp_path):
    cli("prefetch", origin.put("a.npy", npy(np.eye(3))), "-o", "m.json")
    origin.stop()
    assert json.loads((tmp_path / "m.json").read_text())["splits"]["train"]["rows"] == 3
    assert_same(whole(tmp_path / "m.json", offline=True)["value"], np.eye(3))


def with_header(text):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


REFUSED = [
    ("a.npy", npy(np.array([{}, 1])), "pickled objects"),
    ("a.npz", npz(x=np.array([[1], None], object)), "pickled objects"),
    ("a.npy", npy(np.zeros(2, [("a", "i4"), ("b", "O")])), "pickled objects"),
    ("a.npy", npy(1.5), "a single value"),
    ("a.npy", npy(np.zeros((3, 0))), "is empty or past the limit"),
    ("a.npy", npy(np.zeros(3, np.longdouble)), "the type `<f16`"),
    ("a.npy", npy(np.eye(9))[:-1], "promises 776 bytes, and it has 775"),
    ("a.npy", npy(np.eye(9)) * 2, "one array to each file"),
    ("a.npy", npy(np.eye(9))[:40], "cut short"),
    ("a.npy", b"\x01\x02" * 50, "does not open with NumPy's header"),
    ("a.npy", with_header("(" * 5000), "nests deeper"),
    ("a.npy", with_header(f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({2**60}, 4)}}"), "NumPy"),
    ("a.npz", npz(x=np.eye(9))[:-30], "cut short"),
    ("a.npz", flipped(npz(x=np.eye(9)), 400), "checksum"),
    ("a.npz", flipped(npz(x=np.asfortranarray(np.eye(9)[:8])), 400), "checksum"),
    ("a.npz", zipped("notes.txt", "not an array"), "a.npz/notes.txt"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[case[2] for case in REFUSED])
def test_what_cannot_be_rows_is_refused_by_name(refusal, name, content, cause):
    message = refusal({name: content})
    assert name in message
    assert cause in message

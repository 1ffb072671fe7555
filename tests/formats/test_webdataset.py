"""WebDataset tar shards."""

import io
import tarfile

import pytest
from support.data import gz, noise

from formats.tables import same


def tar(members, format=tarfile.PAX_FORMAT):
    """`members` are names with their bytes, or with "folder" or "link"."""
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w", format=format) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, content = {"folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}[content], b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return sink.getvalue()


def test_a_sample_is_a_row_and_a_missing_member_is_null(load):
    members = [
        ("./v1.0/", "folder"),
        ("./v1.0/a.JPG", b"\xff\xd8a"),
        ("./v1.0/._a.JPG", b"resource fork"),
        ("./v1.0/a.cls", b"12\n"),
        ("README", b"no sample"),
        ("b.jpg", b""),
        ("b.seg.png", b"mask"),
        ("b.txt", "café".encode()),
    ]
    absent = dict.fromkeys(["__key__", "jpg", "cls", "seg.png", "txt", "json"])
    same(
        load({"0.tar": tar(members), "1.tar": tar([]), "2.tar.gz": gz(tar([("c.json", b'{"n": 1}')]))}),
        [
            {**absent, "__key__": "v1.0/a", "jpg": b"\xff\xd8a", "cls": 12},
            {**absent, "__key__": "b", "jpg": b"", "seg.png": b"mask", "txt": "café"},
            {**absent, "__key__": "c", "json": '{"n": 1}'},
        ],
    )


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_many_blocks_read_in_every_tar_format(load, format):
    rows = [{"__key__": f"{'é' * 60}/{row:080}", "jpg": noise(row * 37, row), "cls": row} for row in range(400)]
    members = [(f"{row['__key__']}.{name}", row[name]) for row in rows for name in ("jpg", "cls")]
    members = [(name, content if isinstance(content, bytes) else b"%d" % content) for name, content in members]
    assert load({"a.tar": tar(members, format)}).to_pylist() == rows


@pytest.mark.parametrize("length", [100, 1536, 1600, 2048, 2600])
def test_a_cut_archive_is_refused_wherever_it_is_cut(refusal, length):
    whole = tar([("a.jpg", b"a" * 600), ("b.jpg", b"b" * 600)], tarfile.USTAR_FORMAT)
    assert "`a.tar` is cut short" in refusal({"a.tar": whole[:length]})


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([("m.jpg", b"a"), ("m.jpg", b"b")], "twice"),
        ([("m.jpg", "link")], "link"),
        ([("m.cls", b"cat")], "class number"),
        ([("m.txt", b"\xff")], "UTF-8"),
    ],
)
def test_a_bad_sample_is_refused_by_key_or_skipped(load, refusal, bad, cause):
    files = {"a.tar": tar([("a.jpg", b"a"), *bad, ("z.jpg", b"z")])}
    assert "`a.tar` sample `m`" in refusal(files) and cause in refusal(files)
    assert load(files, on_bad_row="skip")["jpg"].to_pylist() == [b"a", b"z"]
    assert load(files, columns=["__key__"])["__key__"].to_pylist() == ["a", "m", "z"]

"""Wrong arguments are named, and sources and options come from the usual places."""

import pickle
import re

import numpy as np
import pytest
import torch
from support import data

import shardfeed
from loader.streams import indices


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"batch_size": 2.0}, "batch_size must be a whole number"),
        ({"shuffle": "no"}, "shuffle must be"),
        ({"seed": 2**64}, "seed must be at most"),
        ({"format": "pandas"}, "format must be one of"),
        ({"device": "cpu"}, 'go with format="torch"'),
        ({"format": "torch", "device": "gpu"}, "not a torch device"),
        ({"format": "torch", "device": "cuda:99"}, "needs a GPU"),
        ({"rank": 0}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "not in a world of size 2"),
        ({"group": "dp"}, "process group"),
        ({"split": "dev"}, "no split `dev`"),
        ({"columns": ["pixels"]}, "`pixels`"),
        ({"columns": ["label", "label"]}, "two columns named `label`"),
        ({"columns": [], "index": False}, "columns is empty"),
        ({"seq_len": 8}, "no tokenizer"),
        ({"position_ids": True}, "set seq_len"),
        ({"tokenizer": 5}, "fast tokenizer"),
        ({"pin_memory": True}, "device="),
        ({"mirrors": "x"}, "no argument `mirrors`"),
        ({"transforms": shardfeed.Normalize()}, "maps columns to steps"),
        ({"transforms": {"image": "sqrt"}}, "shardfeed's steps"),
        ({"transforms": {"img": shardfeed.Normalize()}}, "no column `img`; the columns are: image, label"),
        ({"transforms": {"label": shardfeed.Normalize()}}, "`label` holds int64"),
        ({"transforms": {"image": shardfeed.Normalize([1, 2, 3])}}, "3 channels"),
        ({"transforms": {"image": [shardfeed.Normalize()] * 2}}, "come once"),
    ],
)
def test_a_wrong_argument_is_a_usage_error(make, tmp_path, options, message):
    with pytest.raises(shardfeed.UsageError, match=re.escape(message)):
        make(data.write_all(tmp_path, data.idx_pair(2)[0]), **options)


@pytest.mark.parametrize("options", [{"std": 0}, {"std": 1e-60}, {"mean": float("nan")}, {"mean": []}, {"mean": "1"}])
def test_normalize_refuses_what_would_not_be_a_number(options):
    with pytest.raises(ValueError, match="Normalize"):
        shardfeed.Normalize(**options)


def test_numpy_and_torch_numbers_are_taken(make, images):
    normalize = shardfeed.Normalize(torch.tensor(0.5), np.array([0.5]))
    loader = make(images[0], batch_size=np.int64(7), shuffle=np.True_, transforms={"image": normalize})
    assert next(iter(loader))["image"].shape == (7, 1, 28, 28)


def test_each_kind_of_failure_has_its_exception(make, origin, tmp_path):
    url = origin.put("a.jsonl", "{}\n")
    sums = data.write(tmp_path / "sums", data.sums({"a.jsonl": b"other"}))
    for kind, source, options in [
        (shardfeed.SourceError, origin.url + "/missing.jsonl", {}),
        (shardfeed.OfflineError, url, {"offline": True}),
        (shardfeed.IntegrityError, url, {"checksums": sums, "retries": 0}),
        (shardfeed.UnreadableError, data.write(tmp_path / "cut.jsonl", '{"a": 1}\n{"a'), {}),
    ]:
        with pytest.raises(shardfeed.Error) as caught:
            make(source, **options)
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy)) == (kind, str(caught.value))


def test_the_source_its_options_and_the_socket_default_to_the_environment(make, numbered, daemon_socket, monkeypatch):
    monkeypatch.setenv("SHARDFEED_SOURCE", str(numbered(3, 3)))
    monkeypatch.setenv("SHARDFEED_MAX_SHARDS", "1")
    monkeypatch.setenv("SHARDFEED_SOCKET", str(daemon_socket))
    loader = make()
    assert (indices(loader), loader.stats()["mode"]) == ([0, 1, 2], "daemon")


@pytest.mark.parametrize(("delimiter", "columns"), [("\t", ["a,b c", "d"]), (" ", ["a,b", "c\td"])])
def test_a_blank_is_a_delimiter_in_the_environment_too(make, tmp_path, monkeypatch, delimiter, columns):
    monkeypatch.setenv("SHARDFEED_SOURCE", str(data.write(tmp_path / "a.csv", "a,b c\td\nw,x y\tz\n")))
    monkeypatch.setenv("SHARDFEED_DELIMITER", delimiter)
    assert make(index=False).columns == columns


def test_dataset_options_are_keywords(either, numbered):
    source = numbered(1, 2, 3, 4)
    assert either(source, max_shards=2).num_samples == 3
    assert either(source, splits={"dev": "002.*"}, split="dev").num_samples == 3
    assert either([source / "000.jsonl", source / "003.jsonl"]).num_samples == 5


def test_importing_the_package_loads_no_heavy_library(cli):
    script = "import sys, shardfeed.__main__; print({'numpy', 'torch', 'pyarrow', 'jax'} & set(sys.modules))"
    assert cli.python(script).stdout == "set()\n"


def test_a_missing_library_is_named_with_the_way_out(cli, numbered):
    script = "import sys, shardfeed; sys.modules['torch'] = None; shardfeed.Loader(sys.argv[1], batch_size=1)"
    assert 'install torch, or pass format="numpy"' in cli.python(script, numbered(1), code=1).stderr


def test_the_type_stub_matches_the_native_module(cli, tmp_path):
    # The rest of the package would bring in all of torch.
    config = data.write(
        tmp_path / "mypy.ini", "[mypy]\nfollow_imports = skip\n[mypy-shardfeed]\nignore_errors = true\n"
    )
    script = "import sys; from mypy.stubtest import main; sys.exit(main())"
    assert "Success" in cli.python(script, "shardfeed._native", "--mypy-config-file", config).stdout

"""Which files are data, and of which split: against `datasets`, and where we mean to differ from it."""

import json
import random
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.dataset
import pytest
import yaml
from formats.tables import parquet
from support.data import files_of, gz, jsonl, read_rows, write_all

import shardfeed

pytestmark = pytest.mark.filterwarnings("ignore")


def content(name):
    """Two rows that name their file."""
    rows = [{"file": name, "n": number} for number in range(2)]
    if name.endswith(".parquet"):
        return parquet(pa.Table.from_pylist(rows))
    if name.endswith(".csv"):
        return f"file,n\n{name},0\n{name},1\n".encode()
    return gz(jsonl(rows)) if name.endswith(".gz") else jsonl(rows)


def card(*configs):
    return f"---\n{yaml.safe_dump({'configs': list(configs)})}---\n# A dataset\n"


@pytest.fixture
def layout(tmp_path):
    return lambda names, more=None: write_all(tmp_path / "set", {name: content(name) for name in names} | (more or {}))


def splits_of(cli, *source):
    manifest = cli.prefetch(*source)
    return {split: list(files_of(manifest, split)) for split in manifest["splits"]}


def assert_as_datasets(cli, folder, config=None):
    cache = Path(folder).parent / "theirs"
    theirs = datasets.load_dataset(str(folder), config, cache_dir=str(cache))
    options = {"config": config} if config else {}
    assert set(splits_of(cli, folder, *(["--config", config] if config else []))) == set(theirs)
    for split, rows in theirs.items():
        assert read_rows(folder, split=split, **options) == rows.to_list(), split


SPLIT_WORDS = [["train", "training"], ["validation", "valid", "dev", "val"], ["test", "testing", "eval", "evaluation"]]
PLACES = [
    "{w}/{n}",
    "data/{w}/part{n}",
    "{w}_{n}",
    "my-{w}.{n}",
    "a/b/{w}{n}",
    "data/{w}-0000{n}-of-00003",
    "x_{w}/{n}",
]
CLUTTER = ["README.md", ".hidden.jsonl", ".git/train.jsonl", "__pycache__/test.jsonl", "dataset_info.json", "load.sh"]


@pytest.mark.parametrize("seed", range(20))
def test_a_generated_layout_gives_what_datasets_gives(cli, layout, seed):
    rng = random.Random(seed)
    place, extension = rng.choice(PLACES), rng.choice([".jsonl", ".jsonl.gz", ".csv", ".parquet"])
    words = [rng.choice(group) for group in rng.sample(SPLIT_WORDS, rng.randrange(4))] or ["shard", "_more"]
    if "-of-" in place:
        words = [word.strip("_") for word in words]
    names = [place.format(w=word, n=number) + extension for word in words for number in range(rng.randint(2, 3))]
    # Fewer files of another format lie beside them.
    other = ".csv" if extension != ".csv" else ".jsonl"
    names += [place.format(w=word, n=9) + other for word in words if rng.random() < 0.4]
    assert_as_datasets(cli, layout(names, dict.fromkeys(rng.sample(CLUTTER, 3), b"{}\n")))


@pytest.mark.parametrize("seed", range(12))
def test_a_generated_card_gives_what_datasets_gives(cli, layout, seed):
    rng = random.Random(seed)
    names = [f"{top}/{stem}.jsonl" for top in ("en", "human_eval") for stem in ("b", "a", "_c", "license", "state")]
    configs = []
    for top in ("en", "human_eval"):
        listed = rng.sample([name for name in names if name.startswith(top)], 4)
        forms = [
            {"data_dir": top},
            {"data_files": f"{top}/*"},
            {"data_files": listed},
            {"data_files": f"{top}/[ab].jsonl"},
            {"data_files": [{"split": "train", "path": listed[:3]}, {"split": "extra", "path": listed[3]}]},
        ]
        configs.append({"config_name": top} | rng.choice(forms))
    rng.choice(configs)["default"] = True
    assert_as_datasets(cli, layout(names, {"README.md": card(*configs)}), rng.choice([None, "en", "human_eval"]))


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", "1,one\n2,two\n", {"column_names": ["n", "word"]}),
        ("a.csv", "1;o,ne\n2;t,wo\n", {"names": ["n", "word"], "sep": ";"}),
        ("a.csv", "a,b\n1,x\n", {"names": ["n", "word"], "header": 0}),
        ("a.csv", "x,y\nnotes\na,b\n1,x\n", {"skiprows": 2}),
        ("a.csv", "a,b\n1,'x,y'\n", {"quotechar": "'"}),
        ("a.csv", "a,b,c\n1,x,2\n", {"usecols": ["a", "c"]}),
        ("a.csv", "a,b\n1,x\n2,y,z\n3,w\n", {"on_bad_lines": "skip"}),
        ("a.csv", "a,b\n1,Łódź\n".encode("cp1250"), {"encoding": "cp1250"}),
        ("a.tsv", 'a\tb\n1\t"x"\n', {"quoting": 3}),
        ("a.txt", "one\ntwo\n\nthree\n", {"sample_by": "paragraph"}),
        ("a.txt", "one\ntwo\n\nthree\n", {"sample_by": "document"}),
        ("a.txt", "one\ntwo\n", {"keep_linebreaks": True}),
        ("a.json", '{"version": 1, "data": [{"n": 1}, {"n": 2}]}', {"field": "data"}),
        ("a.parquet", content("a.parquet"), {"columns": ["n"]}),
    ],
)
def test_a_cards_reading_options_give_what_datasets_gives(cli, layout, name, text, options):
    readme = card({"config_name": "default", "data_files": name} | options)
    assert_as_datasets(cli, layout([], {name: text, "README.md": readme}))


def test_a_card_option_that_is_not_applied_and_a_missing_path_are_told(cli, layout):
    readme = card({"config_name": "default", "data_files": ["a.csv", "gone.csv"], "thousands": ","})
    told = cli("prefetch", layout(["a.csv"], {"README.md": readme})).stderr
    assert told.count("the card sets `thousands`") == told.count("`gone.csv`, which the source lacks") == 1


def test_yaml_as_python_reads_it(cli, layout):
    text = """configs:
- &base
  config_name: one
  data_files: [{split: train, path: a.jsonl}, {split: test, path: b.jsonl}]
- <<: *base
  config_name: two
  default: yes
"""
    folder = layout(["a.jsonl", "b.jsonl"], {".huggingface.yaml": text})
    assert splits_of(cli, folder) == {"train": ["a.jsonl"], "test": ["b.jsonl"]}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Train.csv", "Test.csv"),
        ("training_data/train.csv", "training_data/test.csv"),
        ("split=train/0.csv", "split=test/0.csv"),
        ("trainSet.csv", "testSet.csv"),
    ],
)
def test_a_loosely_named_test_file_stays_out_of_train(cli, layout, train, test):
    folder = layout([train, test])
    assert splits_of(cli, folder) == {"train": [train], "test": [test]}
    assert f"taking `{test}` for the split `test`, by name; --splits" in cli("prefetch", folder).stderr


@pytest.mark.parametrize(
    ("kept", "left"),
    [
        (["a.parquet"], "a.jsonl"),
        (["a.jsonl"], "a.jsonl.gz"),
        (["a.jsonl", "b.jsonl"], "stats.json"),
        (["a.parquet"], "_delta_log/0.json"),
        (["train.jsonl"], "other.jsonl"),
    ],
)
def test_a_file_that_is_left_out_is_told_once_and_can_be_named(cli, layout, kept, left):
    folder = layout([*kept, left])
    assert splits_of(cli, folder) == {"train": kept}
    assert cli("prefetch", folder).stderr.count(f"leaving out `{left}`") == 1
    assert f"leaving out `{left}`" in cli.decisions(folder)
    assert read_rows(folder / left) == [{"file": left, "n": 0}, {"file": left, "n": 1}]


def test_a_plain_folder_brings_no_warning(cli, layout):
    assert "warning" not in cli("prefetch", layout(["train.csv", "test.csv"], {"README.md": "# Notes"})).stderr


def test_a_saved_dataset_is_read_without_its_cache_files(cli, tmp_path):
    parts = {"train": [1, 2, 3], "held": [4]}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_dict({"n": rows}) for name, rows in parts.items()})
    saved.save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"n": -row["n"]})
    assert list(tmp_path.glob("saved/train/cache-*.arrow"))
    assert {name: [row["n"] for row in read_rows(tmp_path / "saved", split=name)] for name in parts} == parts


def test_a_split_is_found_by_its_synonym_and_a_lone_file_is_train(layout):
    folder = layout(["train/0.jsonl", "val/0.jsonl"])
    assert read_rows(folder, split="val") == read_rows(folder, split="validation") == read_rows(folder / "val/0.jsonl")
    assert len(read_rows(layout(["human_eval.jsonl"]) / "human_eval.jsonl")) == 2


def test_hive_folders_become_columns(tmp_path):
    table = pa.table({"n": [1, 2, 3], "year": [2023, 2024, 2024], "town": ["a b", None, "c/d"]})
    pa.dataset.write_dataset(
        table, tmp_path / "hive", format="parquet", partitioning=["year", "town"], partitioning_flavor="hive"
    )
    assert sorted(read_rows(tmp_path / "hive"), key=lambda row: row["n"]) == table.to_pylist()


def test_urls_that_differ_in_an_unsigned_query_are_two_files(origin):
    url = origin.put("a.jsonl", jsonl([{"state": "CA"}]))
    assert read_rows(f"{url}?st=CA") == [{"state": "CA"}]
    origin.put("a.jsonl", jsonl([{"state": "NY"}]))
    assert read_rows(f"{url}?st=NY") == [{"state": "NY"}]
    assert read_rows(f"{url}?st=CA", offline=True) == [{"state": "CA"}]


def test_an_old_manifest_keeps_the_files_that_it_pinned(cli, layout, tmp_path):
    folder = layout(["a.jsonl", "stats.json"])
    old = cli.prefetch(folder, "--splits", "train=a.jsonl", "--splits", "train=stats.json")
    (tmp_path / "old.json").write_text(json.dumps(old | {"version": 1}))
    assert {row["file"] for row in read_rows(tmp_path / "old.json")} == {"a.jsonl", "stats.json"}
    with shardfeed.Loader(tmp_path / "old.json", batch_size=1) as then, shardfeed.Loader(folder, batch_size=1) as now:
        assert then.fingerprint != now.fingerprint

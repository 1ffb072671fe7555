"""What users have stored, and the names that they use, keep working. Add fixtures; never change them."""

import inspect
import json
import shutil
from pathlib import Path

import pytest
from support import data

import shardfeed
from release.streams import STREAMS, open_stream, rest


@pytest.fixture(params=sorted(Path(__file__).parent.glob("fixtures/*")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    folder = shutil.copytree(request.param, tmp_path / "stored")
    monkeypatch.setenv("SHARDFEED_CACHE_DIR", str(folder / "cache"))
    return folder


@pytest.mark.parametrize("name", STREAMS)
def test_a_state_resumes_with_the_same_samples(stored, name):
    saved, loader = json.loads((stored / "states.json").read_text())[name], open_stream(name, stored)
    loader.load_state_dict(saved["state"])
    assert rest(loader) == saved["rest"]


def test_the_cache_opens_by_manifest_and_by_name(cli, stored):
    for name in ("rows", "tokens", "images"):
        cli("verify", stored / f"{name}.json")
        assert cli.prefetch(stored / f"{name}.json", "--offline") == json.loads((stored / f"{name}.json").read_text())
    assert data.read_rows("https://data.example/part-{0..2}.jsonl.gz", offline=True) == data.documents(18)


def test_the_public_names_are_those_that_were_meant():
    def public(thing):
        return " ".join(name for name in dir(thing) if name[0] != "_" and name != "integrations")

    assert public(shardfeed) == " ".join(sorted(shardfeed.__all__))
    assert public(shardfeed) == (
        "ByLength CenterCrop Clip ColorJitter Dataset DecodeAudio DecodeImage Error From GaussianBlur IntegrityError "
        "Like Loader Mix NoSpaceError Normalize OfflineError RandAugment RandomApply RandomClip RandomCrop "
        "RandomErasing RandomGrayscale RandomHorizontalFlip RandomResizedCrop RandomSolarize RandomVerticalFlip Resize "
        "Source SourceError Stack Streamed TrivialAugmentWide UnreadableError UsageError Windowed rng"
    )
    assert public(shardfeed.Loader) == (
        "batch_size classes close columns epoch fingerprint lane_state load_state_dict num_samples position sampler "
        "schema seek set_epoch state_dict stats trace valid_rows"
    )
    assert (public(shardfeed.Mix), public(shardfeed.Source)) == ("sources then weights", "")
    assert public(shardfeed.Dataset) == "classes close columns fingerprint schema to_datasets"
    assert " ".join(inspect.signature(shardfeed.Loader).parameters) == (
        "source split columns batch_size shuffle indices seed drop_last format device resident transforms map "
        "map_on_device num_workers memory_format tokenizer seq_len packing tail overlong padding pad_to_multiple_of "
        "padding_side pad_id padding_free position_ids index rank world_size group socket num_threads options"
    )

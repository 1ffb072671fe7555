"""What release 1 did, bit for bit, on the files in `golden/inputs`. Add entries to `golden/*.json`; never change one.

With RECORD_GOLDEN=1, and no parallel workers, an entry that is missing is written.
"""

import json
import os
import re
import shutil
import socket
import struct
import threading
from pathlib import Path

import pytest
from daemon.conftest import Daemon
from support import cache, data, wait_until

import shardfeed
from shardfeed import CenterCrop, DecodeImage, Normalize, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize

GOLDEN = Path(__file__).parent / "golden"
INPUTS = GOLDEN / "inputs"
SHARDS = INPUTS / "shards"
# Read through a mirror, so that no path of this machine reaches a manifest.
REMOTE = "https://data.example"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def released(topic, name, found):
    path = GOLDEN / f"{topic}.json"
    entries = json.loads(path.read_text()) if path.exists() else {}
    if name not in entries and os.environ.get("RECORD_GOLDEN"):
        entries[name] = found
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return entries[name]


def check(topic, name, found):
    assert found == released(topic, name, found)


def digest(batch):
    parts = (f"{name} {values.dtype} {values.shape} ".encode() + values.tobytes() for name, values in batch.items())
    return data.sha256(b"".join(parts))[:12]


MIX = {str(SHARDS): 3, str(INPUTS / "rows.jsonl.gz"): 1}
PACKED = {"columns": None, "tokenizer": INPUTS / "tokenizer", "seq_len": 9, "position_ids": True}
ORDERS = {
    "file": {},
    "global": {"shuffle": True},
    "global, drop_last": {"shuffle": True, "drop_last": True},
    "windowed": {"shuffle": shardfeed.Windowed(shards=2, lanes=4)},
    "mixed": {"source": shardfeed.Mix(MIX), "shuffle": True},
    "mixed, in file order": {"source": shardfeed.Mix(MIX, epoch_size=50)},
    "packed": PACKED,
    "packed, global": PACKED | {"shuffle": True},
    "packed, windowed": PACKED | {"shuffle": shardfeed.Windowed(shards=1, lanes=4)},
    "packed, mixed": PACKED | {"source": shardfeed.Mix(MIX), "shuffle": True},
}


def open_order(name, **options):
    common = {"source": SHARDS, "columns": "id", "batch_size": 4, "seed": 11, "format": "numpy", "index": True}
    return shardfeed.Loader(**common | ORDERS[name] | options)


@pytest.mark.parametrize("world_size", [1, 2, 4])
@pytest.mark.parametrize("name", ORDERS)
def test_two_epochs_of_each_order(name, world_size):
    for rank in range(world_size):
        with open_order(name, rank=rank, world_size=world_size) as loader:
            batches = [*loader, *loader]
        samples = " | ".join(" ".join(map(str, batch["index"])) for batch in batches)
        values = data.sha256("".join(map(digest, batches)).encode())[:12]
        check("orders", f"{name}, rank {rank} of {world_size}", [samples, values])


@pytest.mark.parametrize("name", ORDERS)
def test_states(name):
    with open_order(name, rank=0, world_size=1) as loader:
        list(loader)
        next(iter(loader))
        state = loader.state_dict()
    # Release 1 wrote `true`, which torch.distributed.checkpoint could not tell from a global shuffle.
    assert (state["shuffle"] == "windowed") == ("windowed" in name)
    check("states", name, json.dumps(state | {"shuffle": bool(state["shuffle"])}))
    with open_order(name, rank=0, world_size=1) as loader:
        loader.load_state_dict(json.loads(released("states", name, None)))
        assert loader.state_dict() == state


STEPS = {
    "decode": [DecodeImage()],
    "grey": [DecodeImage("GRAY"), Resize(20)],
    "train": [DecodeImage(), RandomResizedCrop(24), RandomHorizontalFlip(), Normalize([0.4, 0.5, 0.6], 0.25)],
    "enlarge": [DecodeImage(), RandomResizedCrop((90, 101), interpolation="bicubic")],
    "evaluate": [DecodeImage(), Resize(32, "lanczos"), CenterCrop(28)],
    "flip first": [DecodeImage(), RandomHorizontalFlip(), Resize((30, 41), "nearest"), RandomCrop(20)],
    "pad": [DecodeImage(), RandomCrop(60, 3, pad_if_needed=True, fill=(1, 2, 3)), RandomHorizontalFlip(0.3)],
    "reflect": [DecodeImage(), RandomHorizontalFlip(), RandomCrop(30, (1, 2, 3, 4), padding_mode="reflect")],
    "twice": [DecodeImage(), Resize(25, antialias=False), RandomResizedCrop(16, interpolation="box")],
    "raw": [RandomCrop(28, 2), RandomHorizontalFlip(), Resize(20), Normalize(0.286, 0.353)],
}


@pytest.mark.parametrize("name", STEPS)
def test_augmented_pixels(name):
    source, column = (INPUTS / "idx", "image") if name == "raw" else (INPUTS / "pictures.tar.gz", "jpg")
    options = {"batch_size": 1, "seed": 3, "format": "numpy", "transforms": {column: STEPS[name]}}
    with shardfeed.Loader(source, columns=column, **options) as loader:
        check("pixels", name, [digest(batch) for batch in [*loader, *loader]])


RECIPES = {
    **{name: [name] for name in ["rows.jsonl.gz", "rows.json", "rows.csv", "rows.tsv", "rows.txt", "rows.parquet"]},
    "arrow": ["rows.arrow"],
    "tar": ["pictures.tar.gz"],
    "idx": ["train-{images-idx3,labels-idx1}-ubyte.gz", "--mirror", INPUTS / "idx"],
    "file_format": ["rows.csv", "--file-format", "text"],
    "columns": ["rows.parquet", "--columns", "id"],
    "on_bad_row": ["bad.jsonl", "--on-bad-row", "skip"],
    "tokenizer": ["rows.jsonl.gz", "--tokenizer", INPUTS / "tokenizer"],
    "eos_id and columns": ["rows.csv", "--tokenizer", INPUTS / "tokenizer", "--eos-id", "3", "--columns", "id"],
    "text_column": ["body.jsonl", "--tokenizer", INPUTS / "tokenizer", "--text-column", "body"],
    "image folder": [INPUTS / "classes"],
}


@pytest.mark.parametrize("name", RECIPES)
def test_manifests_fingerprints_and_table_keys(cli, cache_dir, tmp_path, name):
    source, *options = RECIPES[name]
    if isinstance(source, str):
        source, options = f"{REMOTE}/{source}", [*options, "--mirror", INPUTS]
    cli("prefetch", source, *options, "-o", "manifest.json")
    with shardfeed.Loader(tmp_path / "manifest.json", batch_size=1, format="numpy", offline=True) as loader:
        fingerprint = loader.fingerprint
    manifest = (tmp_path / "manifest.json").read_text().replace(str(INPUTS), "INPUTS")
    # Release 1 did not name the classes, and ignores the key.
    manifest = re.sub(r'  "classes": \[.*?\],\n', "", manifest, flags=re.S)
    # The same goes for how a tokenizer pads, and for the size of its vocabulary.
    manifest = re.sub(r',\n    ("padding": \{.*?\}|"vocab_size": \d+)', "", manifest, flags=re.S)
    check("recipes", name, [fingerprint, [table.name for table in cache.tables(cache_dir)], manifest])


LAYOUTS = {
    "flat": ["b.jsonl", "a.jsonl", "c/d.jsonl", "README.md", ".hidden.jsonl", "_SUCCESS", "dataset_info.json"],
    "numbered": [f"data/{split}-0000{n}-of-00002.jsonl" for split in ("train", "extra") for n in range(2)],
    "folders": ["train/1.jsonl", "train/0.jsonl", "dev/0.jsonl", "testing/0.jsonl"],
    "names": ["my_train.jsonl", "my-valid.jsonl", "test.jsonl"],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_folder_listings(cli, tmp_path, name):
    folder = data.write_all(tmp_path / "data", {path: data.jsonl([{"path": path}]) for path in LAYOUTS[name]})
    manifest = cli.prefetch(folder)
    check("listings", name, {split: list(data.files_of(manifest, split)) for split in manifest["splits"]})


COMMANDS = ["", "prefetch", "serve", "run", "wait", "verify", "inspect", "status", "initializer", "completions"]


@pytest.mark.parametrize("command", [*COMMANDS, "cache", "cache ls", "cache gc", "cache rm"])
def test_help_still_has_every_command_and_flag(cli, command):
    names = re.findall(r"^ +((?:-\w, )?--[\w-]+(?: <)?|[a-z]+(?=  ))", cli(*command.split(), "--help").stdout, re.M)
    assert set(released("help", f"shardfeed {command}".strip(), names)) <= set(names)


def test_metrics_keep_their_names_types_and_labels(cli, tmp_path):
    daemon = Daemon(cli, tmp_path / "socket", SHARDS, "--cache-limit", "1GB")
    with daemon.loader() as loader:
        list(loader)
        text = wait_until(lambda: "rank=" in (text := daemon.get("/metrics")[1]) and text, "the rank's report")
    labels = {
        f"{name} {label}" for name, pairs in re.findall(r"(\w+){(.*)}", text) for label in re.findall(r"(\w+)=", pairs)
    }
    found = sorted({*re.findall(r"# TYPE (.*)", text), *labels})
    assert set(released("metrics", "names", found)) <= set(found)


def test_the_stored_cache_needs_no_table_built(cli, tmp_path):
    stored = shutil.copytree(GOLDEN.parent / "fixtures/1", tmp_path / "stored")
    for name in ("rows", "tokens", "images"):
        daemon = Daemon(cli, tmp_path / name, stored / f"{name}.json", "--offline", "--cache-dir", stored / "cache")
        daemon.wait()
        with daemon.loader() as loader:
            assert sum(len(next(iter(batch.values()))) for batch in loader) == loader.num_samples > 0
        assert "\nshardfeed_tables_built_total 0\n" in daemon.get("/metrics")[1]


def send(connection, frame):
    connection.sendall(struct.pack("<I", len(frame)) + frame)


def receive(connection):
    (size,) = struct.unpack("<I", connection.recv(4, socket.MSG_WAITALL))
    return connection.recv(size, socket.MSG_WAITALL)


HELLO = b"\x12\x02\x08\x01"
REQUESTS = {
    "open": b"\x08\x01\x1a\x07\x2a\x05train",
    "room": b"\x08\x02\x2a\x02\x10\x01",
    "lease": b"\x08\x03\x22\x00",
    "lease of no shard": b"\x08\x04\x22\x02\x08\x09",
}


def test_the_daemon_answers_protocol_1(cli, tmp_path):
    Daemon(cli, tmp_path / "socket", f"{REMOTE}/rows.csv", "--mirror", INPUTS).wait()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(tmp_path / "socket"))
        send(connection, HELLO)
        assert re.fullmatch(rb"\x12.\x08\x01\x12.shardfeed [\d.]+", receive(connection), re.S)
        for name, request in REQUESTS.items():
            send(connection, request)
            # Progress reports have no id.
            reply = next(frame for frame in iter(lambda: receive(connection), None) if frame[:2] == request[:2])
            check("frames", name, reply.hex())


def test_a_loader_asks_in_protocol_1(tmp_path):
    heard = []

    def refuse(server):
        with server.accept()[0] as connection:
            receive(connection)
            send(connection, HELLO)
            heard.append(receive(connection))
            send(connection, heard[0][:2] + b"\x1a\x06\x08\x03\x12\x02no")
            connection.recv(1)

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "socket"))
        server.listen()
        threading.Thread(target=refuse, args=(server,), daemon=True).start()
        with pytest.raises(shardfeed.SourceError, match=r"^no$"):
            shardfeed.Loader(f"{REMOTE}/a.csv", "dev", "id", batch_size=1, max_shards=2, socket=tmp_path / "socket")
    check("frames", "a Loader's open", heard[0].hex())

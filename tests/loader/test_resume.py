"""State: exact at any step, world size and batch size, and cheap at any position."""

import json
import random
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import data
from support.command import ANY

import shardfeed
from loader.streams import indices, side_by_side, world


def test_stopping_at_any_step_loses_and_repeats_nothing(either, numbered):
    source = numbered(13, 17)
    unbroken = either(source, shuffle=True)
    expected = indices(unbroken) + indices(unbroken)
    for steps in range(len(unbroken) + 1):
        before, after = either(source, shuffle=True), either(source, shuffle=True)
        seen = indices(before, steps)
        after.load_state_dict(json.loads(json.dumps(before.state_dict())))
        while len(seen) < len(expected):
            seen += indices(after)
        assert seen == expected


@pytest.mark.parametrize("packed", [False, True])
def test_a_chain_of_resumes_at_other_sizes_is_one_stream_across_epochs(make, numbered, tokenizer, packed):
    source, rng = numbered(31, 9, 27), random.Random(1)
    options = {"shuffle": True, "seed": 5, **({"tokenizer": tokenizer, "seq_len": 2} if packed else {})}
    unbroken = make(source, **options)
    seen, state = [], unbroken.state_dict()
    while len(seen) < 3 * unbroken.num_samples:
        ranks = world(make, source, rng.choice([1, 2, 4, 8]), batch_size=rng.randint(1, 7), **options)
        for loader in ranks:
            loader.load_state_dict(state)
        seen += side_by_side(ranks, steps=rng.randint(0, 5))
        state = ranks[0].state_dict()
        assert all(loader.state_dict() == state for loader in ranks)
        for loader in ranks:
            loader.close()
    assert seen == [number for _ in range(4) for number in indices(unbroken)][: len(seen)]


def test_set_epoch_with_the_restored_epoch_keeps_the_position(make, numbered):
    before, after = (make(numbered(20), shuffle=True) for _ in range(2))
    before.set_epoch(7)
    batches = iter(before)
    next(batches)
    after.load_state_dict(before.state_dict())
    after.set_epoch(7)
    assert after.state_dict() == before.state_dict()
    assert indices(after) == indices(batches)


def test_state_saved_after_the_last_batch_resumes_with_the_next_epoch(make, numbered):
    before, plain, looping = (make(numbered(20), shuffle=True) for _ in range(3))
    indices(before, steps=5)
    state, following = before.state_dict(), indices(before)
    plain.load_state_dict(state)
    assert indices(plain) == following
    looping.load_state_dict(state)
    looping.set_epoch(0)
    assert indices(looping) == []
    looping.set_epoch(1)
    assert indices(looping) == following


def test_state_from_other_data_is_refused_with_both_fingerprints(make, numbered):
    saved, other = make(numbered(10, 10)), make(numbered(20))
    with pytest.raises(shardfeed.Error, match=f"{saved.fingerprint}.*{other.fingerprint}"):
        other.load_state_dict(saved.state_dict())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state | {"seed": 9}, "seed is 9 in the state and 0 here"),
        (lambda state: state | {"shuffle": True}, "shuffle is true in the state and false here"),
        (lambda state: state | {"version": 99}, "version 99"),
        (lambda state: state | {"offset": 21}, "past the epoch's end"),
        (lambda state: state | {"offset": -1}, "not a Loader's state"),
        (lambda state: {"loader": state}, "not a Loader's state"),
        (lambda state: None, "not a Loader's state"),
    ],
)
def test_a_wrong_state_is_refused_and_changes_nothing(make, numbered, edit, message):
    loader = make(numbered(20))
    loader.seek(1)
    with pytest.raises(shardfeed.UsageError, match=message):
        loader.load_state_dict(edit(loader.state_dict()))
    assert indices(loader) == list(range(4, 20))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("way", ["torch.save", "checkpoint"])
def test_state_goes_through_torchs_checkpoints(make, numbered, tmp_path, way):
    before, after = (make(numbered(20), shuffle=True, seed=2**64 - 1) for _ in range(2))
    batches = iter(before)
    next(batches)
    if way == "torch.save":
        torch.save(before.state_dict(), tmp_path / "state")
        after.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    else:
        dcp.save({"loader": before}, checkpoint_id=tmp_path / "state")
        dcp.load({"loader": after}, checkpoint_id=tmp_path / "state")
    assert indices(after) == indices(batches)


@pytest.mark.parametrize("windowed_first", [True, False])
def test_a_distributed_checkpoint_of_another_order_is_refused(make, numbered, tmp_path, windowed_first):
    loaders = [make(numbered(8, 8, 8), shuffle=order) for order in (shardfeed.Windowed(shards=2, lanes=2), True)]
    before, after = loaders if windowed_first else reversed(loaders)
    dcp.save({"loader": before}, checkpoint_id=tmp_path / "state")
    with pytest.raises((shardfeed.UsageError, dcp.CheckpointException), match=r"(?i)window"):
        dcp.load({"loader": after}, checkpoint_id=tmp_path / "state")


def test_seeking_to_90_percent_opens_no_earlier_shard(cli, either, origin, tmp_path):
    data.write_all(origin.root, data.shards(20, start=random.randrange(10**9)))
    cli("prefetch", origin.url + "/part-{000..019}.jsonl.gz", "--cache-dir", "other", "-o", "manifest.json")
    origin.clear_log()
    loader = either(tmp_path / "manifest.json", batch_size=10)
    loader.seek(90)
    assert indices(loader, steps=2) == list(range(900, 920))
    assert min(request.path for request in origin.gets()) == "/part-018.jsonl.gz"


HUGE = """
import resource, shardfeed
loader = shardfeed.Loader("huge.json", columns=[], index=True, batch_size=1000, shuffle=True, seed=2**64 - 1,
                          format="numpy", offline=True)
loader.set_epoch(7)
print(len(loader), *next(iter(loader))["index"][:2])
loader.seek(9_000_000)
print(len(set(next(iter(loader))["index"])))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def test_ten_billion_rows_need_no_memory_for_their_order(cli, origin, tmp_path):
    manifest = cli.prefetch(origin.put("part.jsonl", data.jsonl(data.documents(1))))
    files = [{"name": f"{at}.jsonl", "size": 1, "sha256": f"{at:064}", "rows": 10**6} for at in range(10**4)]
    manifest["splits"]["train"] |= {"rows": 10**10, "files": files}
    data.write(tmp_path / "huge.json", json.dumps(manifest))
    *figures, peak_kib = map(int, cli.python(HUGE).stdout.split())
    assert figures == [10**7, 4270717060, 4758608019, 1000]
    assert peak_kib < 200_000


JOB = """
import json, os, signal, sys
import torch, torch.distributed as dist, shardfeed

source, batch_size, fatal_step = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
loader = shardfeed.Loader(source, batch_size=batch_size, shuffle=True, index=True)
saved = torch.load("checkpoint") if os.path.exists("checkpoint") else {"seen": [], "loader": loader.state_dict()}
loader.load_state_dict(saved["loader"])
steps = 0
for epoch in range(loader.epoch, 3):
    loader.set_epoch(epoch)
    for batch in loader:
        parts = [None] * dist.get_world_size()
        dist.all_gather_object(parts, batch["index"].tolist())
        saved["seen"] += [number for part in parts for number in part if number != -1]
        steps += 1
        if steps % 3 == 0 and dist.get_rank() == 0:
            torch.save(saved | {"loader": loader.state_dict()}, "checkpoint")
        if steps == fatal_step and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
if dist.get_rank() == 0:
    print(json.dumps(saved["seen"]))
dist.destroy_process_group()
"""


def test_a_job_killed_on_two_ranks_resumes_exactly_on_three(cli, make, numbered, daemon_socket, tmp_path):
    source = numbered(40, 33)
    data.write(tmp_path / "job.py", JOB)

    def torchrun(ranks, *args, code):
        launch = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        launch += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", "job.py", source, *args]
        environment = {"SHARDFEED_SOCKET": daemon_socket, "GLOO_SOCKET_IFNAME": "lo"}
        return cli.spawn(sys.executable, *launch, env=environment).finish(code, timeout=240)

    assert "SIGKILL" in torchrun(2, 4, 14, code=ANY).stderr
    assert len(torch.load(tmp_path / "checkpoint")["seen"]) == 73 + 16
    unbroken = make(source, shuffle=True)
    assert torchrun(3, 5, 0, code=0).json() == [number for _ in range(3) for number in indices(unbroken)]

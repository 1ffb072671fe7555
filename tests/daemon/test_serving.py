"""`serve`, `wait`, `run` and `status`, and the HTTP endpoints."""

import json
import os
import pwd
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import MIB, cache, data, of_threads, wait_until

import shardfeed

COUNT = """import shardfeed
loader = shardfeed.Loader(batch_size=1, format="numpy")
print(len(list(loader)), loader.stats()["mode"])"""


def test_it_is_healthy_at_once_and_ready_when_the_data_is(serve, source, origin):
    origin.hold()
    daemon = serve(source)
    origin.wait_held()
    assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0]) == (200, 503)
    assert daemon.status()["state"] == "preparing"
    origin.release()
    daemon.wait()
    assert daemon.get("/readyz")[0] == 200


def test_a_rank_needs_nothing_but_the_socket(cli, serve, source, tmp_path):
    variables = {"SHARDFEED_SOCKET": serve(source).socket, "SHARDFEED_CACHE_DIR": tmp_path / "unused"}
    assert cli.python(COUNT, env=variables).stdout == "200 daemon\n"
    assert not (tmp_path / "unused").exists()


def test_a_failure_is_given_to_everyone_and_the_daemon_stays_up(serve, source, origin):
    (origin.root / "part-002.jsonl.gz").unlink()
    daemon, messages = serve(source), set()
    waited = daemon.wait(code=3).stderr
    for rank in range(4):
        with pytest.raises(shardfeed.SourceError, match=r"part-002.*404") as raised:
            daemon.loader(rank=rank, world_size=4)
        messages.add(str(raised.value))
    assert len(messages) == 1 and messages.pop() in waited
    assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0], daemon.status()["state"]) == (200, 503, "failed")


def test_wait_waits_for_the_socket_and_times_out_without_progress(cli, serve, source, origin, tmp_path):
    assert "timed out" in cli("wait", "--socket", "socket", "--timeout", "100ms", code=1).stderr
    early = cli.start("wait", "--socket", "socket")
    origin.hold()
    daemon = serve(source)
    assert "0/4 shards" in daemon.wait("--timeout", "1s", code=1).stderr
    origin.release()
    early.finish()


def test_sigterm_in_mid_download_exits_0_within_two_seconds(serve, source, origin, cache_dir):
    origin.hold(after=500)
    daemon = serve(source)
    origin.wait_held()
    daemon.process.terminate()
    daemon.process.finish(timeout=2)
    assert not daemon.socket.exists()
    cache.assert_sound(cache_dir)


def test_a_stale_socket_is_replaced_and_a_live_one_is_not(cli, serve, source):
    daemon = serve(source)
    assert "already serving" in cli("serve", "--socket", daemon.socket, code=2).stderr
    daemon.kill()
    daemon.start()
    daemon.wait()


def test_status_and_metrics_say_what_each_rank_waited_for(cli, serve, source, origin):
    origin.fault("status", code=503)
    daemon = serve(source)
    ranks = [daemon.loader(rank=rank, world_size=2) for rank in range(2)]
    assert [len(list(loader)) for loader in ranks] == [10, 10]
    wait_until(lambda: [rank["samples"] for rank in daemon.status()["ranks"]] == [100, 100], "both reports")
    status = daemon.status()
    assert (status["retries"], status["origin_bytes"]) == (
        1,
        sum(file.stat().st_size for file in origin.root.iterdir()),
    )
    assert set(status["ranks"][1]["wait_seconds"]) == {"download", "decode", "disk", "gather", "python"}
    metrics = dict(line.rsplit(" ", 1) for line in daemon.get("/metrics")[1].splitlines() if line[0] != "#")
    assert (metrics["shardfeed_retries_total"], metrics["shardfeed_cache_bytes"]) == ("1", str(status["cache_bytes"]))
    assert sum(name.startswith('shardfeed_rank_wait_seconds_total{rank="1"') for name in metrics) == 5
    watching = cli.start("status", "--socket", daemon.socket, "--watch")
    wait_until(lambda: watching.output()[0].count("SAMPLES/S") >= 2, "a second table")


def test_status_and_metrics_name_each_ranks_job_user_and_dataset(cli, serve, source, monkeypatch):
    daemon, loaders, user = serve(source), [], pwd.getpwuid(os.geteuid()).pw_name
    for variable, job in [("TORCHELASTIC_RUN_ID", "none"), ("SLURM_JOB_ID", "41"), ("SHARDFEED_JOB", 'a"b')]:
        monkeypatch.setenv(variable, job)
        loaders.append(daemon.loader())
        list(loaders[-1])
    wait_until(lambda: [rank["samples"] for rank in daemon.status()["ranks"]] == [200] * 3, "the reports")
    named = [(rank["job"], rank["user"], rank["dataset"]) for rank in daemon.status()["ranks"]]
    assert named == [(job, user, source) for job in (None, "41", 'a"b')]
    assert f'job_name="a\\"b",user="{user}",dataset="{source}"}} 200' in daemon.get("/metrics")[1]
    assert cli("status", "--socket", daemon.socket).stdout.splitlines()[-2].split()[-3:] == ["41", user, source]


def test_metrics_count_bytes_in_flight_shards_and_evictions(cli, serve, origin):
    def metrics(*names):
        values = dict(line.rsplit(" ", 1) for line in daemon.get("/metrics")[1].splitlines())
        return [int(values[f"shardfeed_{name}"]) for name in names]

    old, new = (data.jsonl(data.bulky_rows(MIB, seed)) for seed in range(2))
    cli("prefetch", origin.put("old.jsonl", old), "--download-only")
    origin.hold(MIB // 2)
    daemon = serve(origin.put("new.jsonl", new), "--cache-limit", "2.9MiB")
    wait_until(lambda: metrics("in_flight_bytes") == [MIB // 2], "half of the file")
    origin.clear_faults(), origin.release()
    list(daemon.loader())
    daemon.wait()
    counts = metrics("in_flight_bytes", "shards", "shards_done", "evictions_total", "evicted_bytes_total")
    assert counts == [0, 1, 1, 1, len(old)]


def test_a_splits_name_stays_text_in_the_metrics(serve, source):
    split = 'a"} 1\\'
    daemon = serve(source, "--splits", f"{split}=*.gz")
    loader = daemon.loader(split=split)
    list(loader)
    wait_until(lambda: r'split="a\"} 1\\"' in daemon.get("/metrics")[1], "the escaped name")


def test_logs_can_be_json(cli, source):
    daemon = cli.start("serve", source, "--socket", "socket", "--json")
    daemon.wait_for_output("ready")
    daemon.terminate()
    records = [json.loads(line) for line in daemon.finish().stderr.splitlines()]
    assert records and all({"time", "level", "message"} <= set(record) for record in records)


def test_an_idle_daemon_never_wakes(serve, source):
    daemon = serve(source)
    loader = daemon.loader()
    next(iter(loader))

    def switches():
        lines = "".join(of_threads("status", daemon.process.pid).values()).splitlines()
        return [line for line in lines if "ctxt_switches" in line]

    def is_still():
        before = switches()
        time.sleep(1.5)
        return switches() == before

    wait_until(is_still, "a quiet spell")


def test_run_serves_its_command_and_exits_with_its_code(cli, source):
    assert cli("run", source, "--", sys.executable, "-c", f"{COUNT}; exit(9)", code=9).stdout == "200 daemon\n"
    socket = cli("run", source, "--", "printenv", "SHARDFEED_SOCKET").stdout.strip()
    assert not Path(socket).parent.exists()
    assert "no-such-program" in cli("run", source, "--", "no-such-program", code=127).stderr


def test_run_starts_nothing_if_preparing_fails(cli, origin, tmp_path):
    cli("run", origin.url + "/absent.jsonl", "--", "touch", "started", code=3)
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_run_forwards_signals(cli, source, number):
    script = f"import signal; signal.signal({number}, lambda *_: exit(42)); input('started')"
    running = cli.start("run", source, "--", sys.executable, "-c", script, stdin=subprocess.PIPE)
    running.wait_for_output("started")
    running.send_signal(number)
    running.finish(code=42)

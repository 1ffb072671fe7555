"""Progress, summaries and logs, from the command and from Python."""

import logging
import re
import threading

import pytest
from support import MIB, data, wait_until
from support.cache import blobs, tables
from support.data import bulky_rows, jsonl

import shardfeed

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z "
PROGRESS = r"0/1 shards, \d+% of 4\.0 MiB, [\dms ]+ left"


@pytest.fixture
def slow_source(origin):
    """It trickles until the origin's rate is raised."""
    origin.set_rate(MIB // 8)
    return origin.put("rows.jsonl", jsonl(bulky_rows(4 * MIB)))


def test_progress_has_a_total_a_percentage_and_the_time_left(cli, slow_source, origin, cache_dir):
    origin.fault("status", code=503)
    running = cli.start("prefetch", slow_source)
    running.wait_for_output(" left")
    origin.set_rate(1000 * MIB)
    result = running.finish()
    assert re.search(PROGRESS, result.stderr)
    assert all(re.match(TIME, line) for line in result.stderr.splitlines())
    assert re.search(rf"the cache takes 8\.\d MiB in {cache_dir}\n", result.stdout)
    taken = sum(file.stat().st_size for file in blobs(cache_dir) + tables(cache_dir))
    assert cli("prefetch", slow_source, "--json").json()["cache_bytes"] == taken


def test_a_daemons_error_has_a_time_and_the_one_that_ends_a_command_has_none(cli, origin):
    daemon = cli.start("serve", origin.url + "/absent.jsonl")
    daemon.wait_for_output("staying up")
    assert re.search(f"^{TIME}error: ", daemon.output()[1], re.M)
    assert cli("wait", code=3).stderr.startswith("error: ")


@pytest.mark.parametrize("through_daemon", [False, True])
def test_a_loaders_progress_goes_through_logging(cli, slow_source, origin, caplog, through_daemon):
    def hurry():
        wait_until(lambda: " left" in caplog.text, "a line of progress")
        origin.set_rate(1000 * MIB)

    if through_daemon:
        cli.start("serve", "--socket", "socket").wait_for_output("serving")
    caplog.set_level(logging.INFO, "shardfeed")
    threading.Thread(target=hurry).start()
    shardfeed.Loader(slow_source, batch_size=1, socket=cli.cwd / "socket" if through_daemon else None).close()
    assert re.search(f"preparing: {PROGRESS}", caplog.text)


def test_the_engines_warnings_go_through_logging_and_not_to_the_descriptor(origin, caplog, capfd):
    origin.fault("status", code=503)
    shardfeed.Loader(origin.put("rows.jsonl", '{"id": 1}'), batch_size=1).close()
    (record,) = caplog.records
    assert (record.name, record.levelno, "503" in record.message) == ("shardfeed", logging.WARNING, True)
    assert capfd.readouterr().err == ""


def test_a_loader_that_runs_embedded_beside_a_daemon_says_so_once(cli, tmp_path, home):
    script = "import shardfeed, sys\nfor _ in range(2): shardfeed.Loader(sys.argv[1], batch_size=1, format='numpy')"
    source = data.write_all(tmp_path / "data", data.shards(1))
    daemon = cli.start("serve")
    daemon.wait_for_output("serving")
    (line,) = cli.python(script, source).stderr.splitlines()
    assert line.startswith(f"a daemon serves at `{home}/shardfeed.sock`, but this Loader runs embedded")
    assert cli.python(script, source, env={"SHARDFEED_SOCKET": home / "shardfeed.sock"}).stderr == ""
    daemon.kill(), daemon.wait()
    assert cli.python(script, source).stderr == ""


def test_wait_gives_up_early_only_on_a_daemon_that_never_answered(cli, origin):
    assert "start the daemon first" in cli("wait", "--start-timeout", "0.1s", code=2).stderr
    origin.hold()
    cli.start("serve", origin.put("rows.jsonl", '{"id": 1}')).wait_for_output("serving")
    assert "without progress" in cli("wait", "--start-timeout", "0.1s", "--timeout", "1s", code=1).stderr

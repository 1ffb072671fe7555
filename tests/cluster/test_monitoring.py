"""deploy/monitoring and deploy/systemd, under Prometheus's and systemd's own checkers."""

import json
import re
import shlex
import urllib.request

import yaml
from support import REPO, data, wait_until
from support.command import SHARDFEED

import shardfeed

ALERTS = REPO / "deploy/monitoring/alerts.yaml"
DASHBOARD = REPO / "deploy/monitoring/dashboard.json"
UNIT = REPO / "deploy/systemd/shardfeed@.service"


def test_the_rules_and_the_dashboard_parse_and_ask_only_for_what_a_daemon_serves(cli, tmp_path):
    sources = [data.write_all(tmp_path / name, data.shards(1)) for name in "ab"]
    cli.start("serve", "--listen", 7070, "--cache-limit", "1GB", "--socket", "socket").wait_for_output("listening")
    with shardfeed.Loader(shardfeed.Mix(dict.fromkeys(sources, 1)), batch_size=1, socket=tmp_path / "socket") as loader:
        batches = iter(loader)

        def scrape():
            next(batches, None)
            return urllib.request.urlopen("http://127.0.0.1:7070/metrics").read().decode()

        wait_until(lambda: "source_tokens" in scrape(), "a rank's report")
        metrics = scrape()
    with data.write(tmp_path / "metrics", metrics).open() as file:
        cli.spawn("promtool", "check", "metrics", stdin=file).finish()

    queries = [target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    rules = [{"record": f"q{at}", "expr": query.replace("$__rate_interval", "1m")} for at, query in enumerate(queries)]
    data.write(tmp_path / "panels.yaml", yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    cli.spawn("promtool", "check", "rules", ALERTS, "panels.yaml").finish()
    asked = set(re.findall(r"shardfeed_\w+", ALERTS.read_text() + DASHBOARD.read_text()))
    assert asked <= set(re.findall(r"^shardfeed_\w+", metrics, re.M))


def test_a_stall_after_ten_good_hours_raises_an_alert_within_minutes(cli, tmp_path):
    rank = {"instance": "n1", "job_name": "llm", "rank": "3"}
    labels = ",".join(f'{name}="{value}"' for name, value in rank.items())
    series = {
        f"shardfeed_rank_seconds_total{{{labels}}}": "0+60x620",
        f'shardfeed_rank_wait_seconds_total{{{labels},cause="gather"}}': "0+0.6x620",
        f'shardfeed_rank_wait_seconds_total{{{labels},cause="download"}}': "0+0x599 0+29.4x20",
    }
    alert = {
        "exp_labels": rank | {"severity": "warning"},
        "exp_annotations": {
            "summary": "Rank 3 of llm waits for data 50% of the time",
            "description": "`shardfeed status` on n1 says what it waits for.",
        },
    }
    expected = {"10h": [], "10h8m": [alert]}
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": [
            {"eval_time": time, "alertname": "ShardfeedRankStalled", "exp_alerts": alerts}
            for time, alerts in expected.items()
        ],
    }
    data.write(tmp_path / "test.yaml", yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [case]}))
    cli.spawn("promtool", "test", "rules", "test.yaml").finish()


def test_the_unit_is_valid_and_its_commands_serve_a_dataset(cli, tmp_path):
    text = UNIT.read_text().replace("/usr/local/bin/shardfeed", SHARDFEED)
    data.write(tmp_path / UNIT.name, text)
    assert cli.spawn("systemd-analyze", "verify", tmp_path / "shardfeed@c4.service").finish().stderr == ""

    moved = re.sub(r"=/(run|var)/", rf"={tmp_path}/\1/", text).replace("%i", "c4")
    unit = {name: shlex.split(value) for name, value in re.findall(r"^(\w+)=(.*)", moved, re.M)}
    variables = dict(pair.split("=") for pair in unit["Environment"])
    variables["SHARDFEED_SOURCE"] = data.write_all(tmp_path / "data", data.shards(1))
    daemon = cli.spawn(*unit["ExecStart"], env=variables)
    cli.spawn(*unit["ExecStartPost"], env=variables).finish()
    assert len(shardfeed.Loader(batch_size=1, socket=variables["SHARDFEED_SOCKET"])) == 50
    daemon.terminate()
    daemon.finish()

"""The Ray Data source, on a real Ray."""

import json
import re

from support import REPO, cache, data

FILES = data.shards(6, rows=100)
JOB = """
import json, runpy, sys, ray
from shardfeed.integrations.ray import Datasource, read

ray.init(num_cpus=4, include_dashboard=False, object_store_memory=200_000_000, _node_ip_address="127.0.0.1")
found = {"tasks": len(Datasource("text.json").get_read_tasks(2))}
found["rows"] = sorted(read("text.json").take_all(), key=lambda row: row["id"])
found["packed"] = sorted(list(map(int, row["input_ids"])) for row in read("tokens.json", seq_len=21).take_all())
whole = read("tokens.json", seq_len=32, packing="best_fit")
found["whole"] = [whole.count(), len(whole.take_all())]
json.dump(found, open("found.json", "w"))
example, sys.argv = sys.argv[1], ["example", "text.json"]
runpy.run_path(example, run_name="__main__")
"""


def test_a_task_reads_each_shard_and_ray_train_splits_them(cli, origin, home, cache_dir, tmp_path):
    # Without this file, Ray asks metadata addresses which cloud it is on.
    data.write(home / "ray_bootstrap_config.yaml", "max_workers: 0\n")
    data.write_all(origin.root, FILES)
    tokenizer = data.write_all(tmp_path / "tokenizer", data.tokenizer_files())
    counting = [origin.url + "/part-{000..005}.jsonl.gz", "--count-only"]
    cli("prefetch", *counting, "-o", "text.json")
    cli("prefetch", *counting, "--tokenizer", tokenizer, "-o", "tokens.json")
    origin.clear_log()

    variables = {"RAY_USAGE_STATS_ENABLED": 0, "RAY_DEDUP_LOGS": 0, "GLOO_SOCKET_IFNAME": "lo"}
    result = cli.python(JOB, REPO / "examples/frameworks/with_ray.py", env=variables, timeout=280)
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["tasks"] == len(origin.gets()) == 6
    assert len(cache.tables(cache_dir)) == 12
    assert found["rows"] == data.documents(600)
    assert found["packed"] == sorted(row["input_ids"] for row in data.read_rows(tmp_path / "tokens.json", seq_len=21))
    assert found["whole"] == [600, 600]  # A document has 21 tokens, so no two share a sequence.
    shares = re.findall(r"worker (\d) read (\d+) rows", result.stdout + result.stderr)
    assert sorted(set(shares)) == [("0", "300"), ("1", "300")]

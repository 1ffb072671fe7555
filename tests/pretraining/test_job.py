"""Four torchrun ranks on two daemons, on five times their cache limit, killed, and resumed on two with new weights."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
from loader.test_windows import stays_under
from support.command import ANY

import shardfeed
from pretraining.corpus import fetched, shard_of, steps

SHARDS, ROWS = 40, 20
KILLED, END = 120, 210


@pytest.mark.parametrize("order", ["Streamed", "Windowed"])
def test_a_killed_job_resumes_on_fewer_ranks_and_cold_caches_with_new_weights(cli, make, origin, remote, order):
    sources = [remote(name, *[ROWS] * SHARDS, words=1000) for name in ("web", "code", "math")]
    limit = sum(path.stat().st_size for path in origin.root.glob("*/*")) // 5
    if order == "Windowed":
        for at, source in enumerate(sources):
            sources[at] = str(cli.cwd / f"{at}.json")
            cli("prefetch", source, "--count-only", "--cache-dir", "counted", "-o", sources[at])

    def run(world_size, stop, code):
        origin.clear_log()
        caches = [cli.cwd / f"cache-{world_size}-{node}" for node in range(2)]
        daemons = [
            cli.start("serve", "--socket", f"node-{node}.socket", "--cache-dir", cache, "--cache-limit", limit)
            for node, cache in enumerate(caches)
        ]
        launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        job = [f"--nproc-per-node={world_size}", Path(__file__).parent / "job.py", order, json.dumps(sources), stop]
        with stays_under(limit, caches[0]), stays_under(limit, caches[1]):
            result = cli.spawn(sys.executable, *launch, *job, env={"GLOO_SOCKET_IFNAME": "lo"}).finish(code, 280)
        for daemon in daemons:
            daemon.terminate()
            assert "in memory" not in daemon.finish().stderr
        assert max(Counter(fetched(origin)).values()) == 1
        return result.stderr, json.loads((cli.cwd / "checkpoint.json").read_text())["seen"]

    errors, before = run(4, KILLED, ANY)
    assert "SIGKILL" in errors and len(before) == KILLED
    errors, seen = run(2, END, 0)
    assert "earlier shards" not in errors
    counts = Counter(shard_of(row) for step in before for row in step)
    finished = {shard for shard, count in counts.items() if count == ROWS}
    assert len(finished) > 40 and not finished & set(fetched(origin))

    mix = shardfeed.Mix(dict(zip(sources, [5, 3, 2], strict=True)))
    mix = mix.then(dict(zip(sources, [1, 1, 4], strict=True)), at=8 * KILLED, ramp=200)
    unbroken = make(mix, batch_size=8, shuffle=getattr(shardfeed, order)(shards=1, lanes=2))
    assert seen == steps([unbroken], END)
    assert len({row for step in seen for row in step}) == 8 * END

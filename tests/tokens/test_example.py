"""examples/c4_pretrain.py, under torchrun, with the Hub gone."""

import re
import sys

from support import REPO
from support.data import WORDS, gz, jsonl, tokenizer_files


def test_the_example_learns_offline_from_a_manifest_and_resumes_on_fewer_ranks(cli, hub, monkeypatch, dead_url):
    # Each word tells the next, so there is something to learn.
    shard = gz(jsonl({"text": " ".join((WORDS * 4)[row % 13 :][:30])} for row in range(200)))
    hub.upload("org/corpus", {f"en/c4-train.0000{at}-of-00002.json.gz": shard + gz(b"\n" * at) for at in range(2)})
    hub.upload("org/words", tokenizer_files(), kind="models")
    cli("prefetch", "hf://datasets/org/corpus", "--tokenizer", "org/words", "-o", "c4.manifest.json")
    monkeypatch.setenv("HF_ENDPOINT", dead_url)

    def train(ranks, steps):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        example = [REPO / "examples/c4_pretrain.py", "c4.manifest.json", "--checkpoint=run.pt", f"--steps={steps}"]
        small = ["--seq-len=32", "--width=32", "--vocab-size=16"]
        env = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        output = cli.spawn(*torchrun, f"--nproc-per-node={ranks}", *example, *small, env=env).finish(timeout=240).stdout
        return {int(step): float(loss) for step, loss in re.findall(r"step (\d+) loss (\S+)", output)}

    losses = train(ranks=2, steps=60)
    assert losses[60] < 0.5 < 2 < losses[1]
    assert train(ranks=1, steps=1)[61] < 0.5

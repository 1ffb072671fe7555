"""examples/c4_pretrain.py, under torchrun, with the Hub gone."""

import re
import sys

import pytest
from support import REPO
from support.data import WORDS, gz, jsonl, tokenizer_files, write_all

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
ON_CPUS = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


def test_the_example_learns_offline_from_a_manifest_and_resumes_on_fewer_ranks(cli, hub, monkeypatch, dead_url):
    # Each word tells the next, so there is something to learn.
    shard = gz(jsonl({"text": " ".join((WORDS * 4)[row % 13 :][:30])} for row in range(200)))
    hub.upload("org/corpus", {f"en/c4-train.0000{at}-of-00002.json.gz": shard + gz(b"\n" * at) for at in range(2)})
    hub.upload("org/words", tokenizer_files(), kind="models")
    cli("prefetch", "hf://datasets/org/corpus", "--tokenizer", "org/words", "-o", "c4.manifest.json")
    monkeypatch.setenv("HF_ENDPOINT", dead_url)

    def train(ranks, steps):
        example = [REPO / "examples/c4_pretrain.py", "c4.manifest.json", "--checkpoint=run.pt", f"--steps={steps}"]
        small = ["--seq-len=32", "--width=32", "--vocab-size=16"]
        output = (
            cli.spawn(*TORCHRUN, f"--nproc-per-node={ranks}", *example, *small, env=ON_CPUS).finish(timeout=240).stdout
        )
        return {int(step): float(loss) for step, loss in re.findall(r"step (\d+) loss (\S+)", output)}

    losses = train(ranks=2, steps=60)
    assert losses[60] < 0.5 < 2 < losses[1]
    assert train(ranks=1, steps=1)[61] < 0.5


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_two_ranks_train_offline_through_a_daemon_with_a_downloaded_tokenizer(cli, tmp_path, real_tokenizer, name):
    rows = [{"text": " ".join(WORDS * 3), "timestamp": "2019-04-25T12:57:54Z", "url": "a"}] * 60
    shards = {f"c4-train.0000{at}-of-00002.json.gz": gz(jsonl(rows[at:])) for at in range(2)}
    cli("prefetch", write_all(tmp_path / "c4", shards), "--tokenizer", real_tokenizer(name), "-o", "c4.json")
    example = [REPO / "examples/c4_pretrain.py", "c4.json", "--steps=20", "--seq-len=16", "--width=16"]
    job = [*TORCHRUN, "--nproc-per-node=2", *example]
    output = cli("run", "c4.json", "--offline", "--", *job, env=ON_CPUS, timeout=240).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0]

"""examples/fashion_mnist_ddp.py, under torchrun, on the real files."""

import re
import sys

from support import REPO


def test_two_ranks_learn_behind_an_origin_that_corrupts_its_first_replies(cli, make_origin, fashion_mnist):
    origin = make_origin(fashion_mnist)
    origin.fault("flip", at=1000, path="ubyte.gz", each_path=True)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    example = [REPO / "examples/fashion_mnist_ddp.py", "--mirror", origin.url, "--epochs=1"]
    env = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    output = cli.spawn(*torchrun, "--nproc-per-node=2", *example, env=env).finish(timeout=280).stdout

    accuracy, images = re.search(r"test accuracy ([\d.]+)% of (\d+)", output).groups()
    assert float(accuracy) > 80
    assert int(images) == 10_000
    assert len({request.path for request in origin.gets() if request.faulted}) == 4
    # Each file came once corrupt and once sound, for both ranks together.
    size = sum(file.stat().st_size for file in fashion_mnist.glob("*.gz"))
    assert size < origin.bytes_sent() < 2.5 * size

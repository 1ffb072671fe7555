"""Ray decodes the shards across its cluster, and Ray Train splits the rows among its workers.

shardfeed prefetch c4 --max-shards 2 --count-only -o c4.json
python examples/frameworks/with_ray.py c4.json
"""

import sys

import ray.train
from ray.train.torch import TorchTrainer

from shardfeed.integrations.ray import read


def train() -> None:
    rows = sum(len(batch["text"]) for batch in ray.train.get_dataset_shard("train").iter_batches(batch_size=256))
    print(f"worker {ray.train.get_context().get_world_rank()} read {rows} rows")


dataset = read(sys.argv[1], columns=["text"])
TorchTrainer(train, datasets={"train": dataset}, scaling_config=ray.train.ScalingConfig(num_workers=2)).fit()

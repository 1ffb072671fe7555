"""Submits a TrainJob from Python. It needs the runtimes of deploy/kubeflow, and a kubeconfig.

python examples/frameworks/kubeflow_job.py
"""

from kubeflow.trainer import CustomTrainer, TrainerClient

from shardfeed.integrations.kubeflow import dataset


def train() -> None:
    """The SDK sends this function's text to each pod, so it imports what it needs."""
    import torch
    import torch.distributed as dist

    import shardfeed

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(28 * 28, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    # With no source, it reads what the pod's sidecar serves.
    for batch in shardfeed.Loader(batch_size=256, shuffle=True):
        loss = torch.nn.functional.cross_entropy(model(batch["image"].flatten(1) / 255), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"rank {dist.get_rank()}: loss {loss.item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    name = TrainerClient().train(
        runtime="torch-shardfeed",
        trainer=CustomTrainer(func=train, num_nodes=2),
        options=[dataset("fashion-mnist", splits="train")],
    )
    print(name)

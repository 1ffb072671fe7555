"""One of the demo's two ranks: a small network in numpy. The Loader finds its source and rank in the environment."""

import hashlib
import json
import os
import sys
import time
from multiprocessing.connection import Connection

import numpy as np
from numpy.typing import NDArray

import shardfeed

EPOCHS, HIDDEN, CLASSES, PIXELS = 2, 64, 10, 28 * 28
Floats = NDArray[np.float32]


def open_split(split: str, shuffle: bool) -> shardfeed.Loader:
    normalize = {"image": shardfeed.Normalize(mean=0.286, std=0.353)}
    return shardfeed.Loader(split=split, batch_size=64, shuffle=shuffle, format="numpy", transforms=normalize)


class Network:
    """One hidden layer. Both layers are views of `weights`, so that one message carries a gradient."""

    def __init__(self) -> None:
        self.weights = 0.05 * np.random.default_rng(0).standard_normal((PIXELS + CLASSES, HIDDEN), np.float32)
        self.first, self.second = self.weights[:PIXELS], self.weights[PIXELS:]

    def forward(self, images: Floats) -> tuple[Floats, Floats]:
        hidden = np.maximum(images.reshape(-1, PIXELS) @ self.first, 0)
        return hidden, hidden @ self.second.T

    def gradient(self, images: Floats, labels: NDArray[np.int64]) -> Floats:
        """Of the mean cross-entropy."""
        hidden, scores = self.forward(images)
        error = np.exp(scores - scores.max(1, keepdims=True))
        error /= error.sum(1, keepdims=True)
        error[np.arange(len(labels)), labels] -= 1
        error /= len(labels)
        return np.concatenate([images.reshape(-1, PIXELS).T @ (error @ self.second * (hidden > 0)), error.T @ hidden])


def average(gradient: Floats, peer: Connection) -> Floats:
    """An all-reduce for two. They take turns, since both sending at once would fill the socket."""
    if os.environ["RANK"] == "0":
        peer.send(gradient)
        theirs: Floats = peer.recv()
    else:
        theirs = peer.recv()
        peer.send(gradient)
    return (gradient + theirs) / 2


def reading_rate(loader: shardfeed.Loader, epochs: int = 5) -> float:
    started = time.perf_counter()
    samples = sum(len(batch["label"]) for _ in range(epochs) for batch in loader)
    return samples / (time.perf_counter() - started)


def main() -> None:
    peer, network = Connection(int(sys.argv[1])), Network()
    with open_split("train", shuffle=True) as loader:
        for epoch in range(EPOCHS):
            for batch in loader:
                gradient = network.gradient(batch["image"], batch["label"])
                network.weights -= 0.2 / 4**epoch * average(gradient, peer)
        report = {"epochs": EPOCHS, "rate": reading_rate(loader), "mode": loader.stats()["mode"]}

    with open_split("test", shuffle=False) as loader:
        hits = np.concatenate(
            [(network.forward(batch["image"])[1].argmax(1) == batch["label"])[: loader.valid_rows] for batch in loader]
        )
    weights = hashlib.sha256(network.weights.tobytes()).hexdigest()
    print(json.dumps({**report, "correct": int(hits.sum()), "tested": len(hits), "weights": weights}))


if __name__ == "__main__":
    main()

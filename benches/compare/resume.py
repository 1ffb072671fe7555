"""The time to the first batch."""

import itertools
import zlib
from collections.abc import Iterator

from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import SHARDFEED, Inputs, daemon, run

SHARDS, ROWS, BATCH = 1024, 175, 64


def ours(inputs: Inputs, share: float, shuffle: bool = False) -> Iterator[Trial]:
    import shardfeed

    path = inputs.scratch() / "manifest.json"
    run(SHARDFEED, "prefetch", inputs.small_shards(SHARDS, ROWS), "--cache-dir", inputs.cache, "-o", path)
    with daemon(inputs, path) as socket:
        options = {"batch_size": BATCH, "format": "numpy", "shuffle": shuffle, "socket": socket}
        with shardfeed.Loader(**options) as earlier:
            earlier.seek(int(share * len(earlier)))
            state = earlier.state_dict()

        def work(_: bool) -> tuple[float, float | None]:
            with shardfeed.Loader(**options) as loader:
                loader.load_state_dict(state)
                texts = next(iter(loader))["text"]
            return 1, zlib.crc32("".join(texts).encode()) if share and not shuffle else None

        yield Trial(work)


def streaming(inputs: Inputs, share: float) -> Iterator[Trial]:
    import datasets

    files = sorted(map(str, inputs.small_shards(SHARDS, ROWS).iterdir()))

    def open_stream() -> datasets.IterableDataset:
        return datasets.load_dataset("json", data_files=files, split="train", streaming=True)

    earlier = open_stream()
    for _ in itertools.islice(earlier, int(share * SHARDS * ROWS / BATCH) * BATCH):
        pass
    state = earlier.state_dict()

    def work(_: bool) -> tuple[float, float | None]:
        stream = open_stream()
        stream.load_state_dict(state)
        texts = [row["text"] for row in itertools.islice(stream, BATCH)]
        return 1, zlib.crc32("".join(texts).encode()) if share else None

    yield Trial(work)


def suite() -> Suite:
    places = {"the start": 0.0, "90%": 0.9}
    return Suite(
        "First batch",
        "From opening 1,024 warm shards of 175 rows, through restoring a state, to 64 rows of text. `datasets` resumes "
        "exactly only in file order.",
        "starts",
        [
            *(Contender(f"shardfeed at {name}", "ours", ours, {"share": share}) for name, share in places.items()),
            Contender("shardfeed, shuffled, at 90%", "ours", ours, {"share": 0.9, "shuffle": True}),
            *(
                Contender(f"datasets streaming at {name}", "peer", streaming, {"share": at})
                for name, at in places.items()
            ),
        ],
        [
            Ratio("shardfeed at the start", "datasets streaming at the start"),
            Ratio("shardfeed at 90%", "datasets streaming at 90%", "First batch after a resume"),
        ],
    )

"""The Loaders whose states are among the fixtures."""

import numpy as np

import shardfeed

STREAMS = {
    "shuffled": lambda at: (f"{at}/rows.json", {"columns": "id"}),
    "windowed": lambda at: (f"{at}/rows.json", {"columns": "id", "shuffle": shardfeed.Windowed(shards=2, lanes=2)}),
    "mixed": lambda at: (shardfeed.Mix({f"{at}/rows.json": 2, (f"{at}/rows.json",): 1}, 12), {"columns": "id"}),
    "packed": lambda at: (f"{at}/tokens.json", {"seq_len": 40}),
    "images": lambda at: (
        f"{at}/images.json",
        {"transforms": {"image": [shardfeed.DecodeImage(), shardfeed.RandomCrop(2), shardfeed.RandomHorizontalFlip()]}},
    ),
}


def open_stream(name, folder, **options):
    source, own = STREAMS[name](folder)
    common = {"batch_size": 2, "shuffle": True, "seed": 5, "format": "numpy", "index": True, "offline": True}
    return shardfeed.Loader(source, **common | own | options)


def rest(loader):
    batches = list(loader)
    return {name: np.concatenate([batch[name] for batch in batches]).tolist() for name in batches[0]}

"""What a Loader gives, as plain lists."""

import warnings

import shardfeed


def batches(source, **options):
    options = {"batch_size": 64, "shuffle": False, "format": "numpy", **options}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "packing leaves out|.* documents are longer")
        with shardfeed.Loader(source, **options) as loader:
            return list(loader)


def rows(source, column="input_ids", **options):
    """Documents or, with `seq_len`, sequences."""
    return [[int(id) for id in row] for batch in batches(source, **options) for row in batch[column]]


def joined(lists):
    return [id for each in lists for id in each]


def files(manifest):
    return manifest["splits"]["train"]["files"]

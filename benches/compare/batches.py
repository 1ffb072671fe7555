"""What the suites that read batches share."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from compare.harness import Trial
from compare.inputs import Inputs, daemon


def epochs(batches: Callable[[], Iterable[Any]], dtype: str, row: tuple[int, ...], units_a_row: float = 1) -> Trial:
    """Every contender hands whole tensors to this one consumer."""

    def run(check: bool) -> tuple[float, float | None]:
        rows, total = 0, 0.0
        for batch in batches():
            rows += batch.shape[0]
            if check:
                assert (str(batch.dtype).removeprefix("torch."), tuple(batch.shape[1:])) == (dtype, row), batch.shape
                total += float(batch.sum())
        return rows * units_a_row, total if check else None

    return Trial(run)


@contextlib.contextmanager
def loader(inputs: Inputs, source: Any, served: bool = True, **options: Any) -> Iterator[Any]:
    import shardfeed

    with daemon(inputs) if served else contextlib.nullcontext() as socket:
        yield shardfeed.Loader(source, socket=socket, cache_dir=inputs.cache, **{"shuffle": True, **options})


def data_loader(dataset: Any, batch_size: int, workers: int, **options: Any) -> Any:
    from torch.utils.data import DataLoader

    return DataLoader(dataset, batch_size, num_workers=workers, persistent_workers=workers > 0, **options)


def litdata_loader(inputs: Inputs, items: Iterable[Any], batch_size: int, workers: int, block: int = 0) -> Any:
    """With `block`, the items are documents to pack."""
    import litdata
    from litdata.streaming import Cache, TokensLoader

    folder = str(inputs.scratch())
    cache = Cache(folder, chunk_bytes="64MB", item_loader=TokensLoader() if block else None)
    for at, item in enumerate(items):
        cache[at] = item
    cache.done()
    cache.merge()
    dataset = litdata.StreamingDataset(folder, shuffle=True, item_loader=TokensLoader(block) if block else None)
    return litdata.StreamingDataLoader(
        dataset, batch_size=batch_size, num_workers=workers, persistent_workers=workers > 0
    )

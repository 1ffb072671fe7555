"""Work on batches that have crossed to a device. A stage never moves the position."""

from collections.abc import Callable

from shardfeed._columns import Column
from shardfeed._devices import Device
from shardfeed._stages.finish import Erase, Normalize, Retype, Widen
from shardfeed._stages.stage import Stage

# By the names that the native loader gives to what it defers. `decode` serves several columns at once, and is apart.
_FINISHING: dict[str, Callable[..., Stage]] = {"widen": Widen, "normalize": Normalize, "erase": Erase}


def finishing(device: Device, columns: list[Column]) -> list[Stage]:
    """Takes each of the tensor `columns` from how it crosses to how the user gets it."""
    stages: list[Stage] = []
    for column in columns:
        works = [dict(work) for work in column.deferred if work["stage"] in _FINISHING]
        stages += [_FINISHING[work.pop("stage")](device, column, **work) for work in works]
        if not works and column.carrier != column.dtype:
            stages.append(Retype(column))
    return stages

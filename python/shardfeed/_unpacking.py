"""Notices a loop that takes batches for tuples. Unpacking a dict gives its keys, and a puzzling error much later.

Batches stay plain dicts, as JAX and torch.compile need them, so it is the loop's bytecode that is looked at.
"""

import dis
import itertools
from types import FrameType

from shardfeed._errors import UsageError, warn

_UNPACK = "UNPACK_SEQUENCE"
_PROGRESS_BARS = ("tqdm.", "rich.progress")
# Of the code that follows the call of `iter`.
_BYTES_READ = 1000


def check(caller: FrameType, columns: list[str]) -> None:
    while caller.f_globals.get("__name__", "").startswith(_PROGRESS_BARS) and caller.f_back:
        caller = caller.f_back
    code = caller.f_code.co_code[caller.f_lasti :][:_BYTES_READ]
    pairs = ((dis.opname[number], argument) for number, argument in zip(code[::2], code[1::2], strict=True))
    steps = [step for step in pairs if step[0] not in ("CACHE", "EXTENDED_ARG", "PRECALL", "NOT_TAKEN")]
    names = [name for name, _ in steps[:6]]
    uses = ", ".join(f"batch[{column!r}]" for column in columns[:4])
    message = f"a batch is a dict, so unpacking it gives its keys\nhint: write `for batch in loader`, and use {uses}"
    if names[:3] == ["GET_ITER", "FOR_ITER", _UNPACK]:
        raise UsageError(message)
    if names[:2] == ["GET_ITER", "FOR_ITER"]:
        is_mistaken = _unpacks_later(steps[2:])
    elif names[0] == "FOR_ITER":
        # A progress bar asks for the first batch, and the loop may have wrapped that bar in turn.
        called = caller.f_code.co_names
        after_count = steps[3:] if "enumerate" in called and names[1] == _UNPACK else steps[1:]
        is_mistaken = "zip" not in called and _unpacks_later(after_count)
    elif names[1:4] == ["GET_ITER", "FOR_ITER", _UNPACK]:
        called = caller.f_code.co_names
        is_mistaken = "enumerate" in called and "zip" not in called and _unpacks_later(steps[5:])
    else:
        is_mistaken = (
            {"next", "iter"} <= {*caller.f_code.co_names} and names[1:2] == names[:1] and _UNPACK in names[2:3]
        )
    if is_mistaken:
        warn(message)


def _unpacks_later(steps: list[tuple[str, int]]) -> bool:
    """Whether the first step unpacks the batch, or stores it in a variable that is unpacked as it is."""
    (first, variable), *rest = steps or [("", 0)]
    load = first.replace("STORE", "LOAD")
    for step, following in itertools.pairwise(rest):
        if step == (first, variable):
            break
        if step[0].startswith(load) and step[1] == variable and following[0] == _UNPACK:
            return True
    return first == _UNPACK

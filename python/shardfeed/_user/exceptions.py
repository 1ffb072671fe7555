"""Carries an exception out of a worker with its type, its traceback and its causes."""

import contextlib
import pickle
import sys
import traceback
from types import TracebackType
from typing import Any, NamedTuple

from shardfeed._errors import Error, log

_MOST_CAUSES = 20


class Frozen(NamedTuple):
    # Pickles to try in turn. One that was made may still not load, as when `__init__` takes other arguments.
    forms: list[bytes]
    summary: str
    frames: list[tuple[str, int, str]]
    cause: "Frozen | None"


def freeze(error: BaseException, causes: int = _MOST_CAUSES) -> Frozen:
    forms = []
    for form in (error, (type(error), error.args, vars(error)), (type(error), (str(error),), {})):
        with contextlib.suppress(Exception):
            forms.append(pickle.dumps(form))
    frames = [(at.f_code.co_filename, line, at.f_code.co_name) for at, line in traceback.walk_tb(error.__traceback__)]
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    frozen_cause = freeze(cause, causes - 1) if cause is not None and causes else None
    return Frozen(forms, _summary(error), frames, frozen_cause)


def _summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def thaw(frozen: Frozen) -> BaseException:
    loaded = [error for error in map(_load, frozen.forms) if error is not None] or [Error(frozen.summary)]
    # Unpickling calls `__init__` with the finished message, which it may format once more.
    error = next((error for error in loaded if _summary(error) == frozen.summary), loaded[0])
    error.__cause__ = thaw(frozen.cause) if frozen.cause else None
    later = None
    for file, line, name in reversed(frozen.frames):
        # A traceback needs real frames, so an empty function is run under each one's name.
        code = compile("frame = current()", file, "exec").replace(co_name=name, co_firstlineno=line or 1)
        scope: dict[str, Any] = {"current": sys._getframe}
        exec(code, scope)
        later = TracebackType(later, scope.pop("frame"), -1, line or 1)
    return error.with_traceback(later)


def _load(form: bytes) -> BaseException | None:
    with contextlib.suppress(Exception):
        loaded = pickle.loads(form)
        if isinstance(loaded, BaseException):
            return loaded
        kind, args, state = loaded
        error: BaseException = kind.__new__(kind)
        error.args = args
        vars(error).update(state)
        return error
    return None


def note(error: BaseException, text: str) -> None:
    # What `add_note` does, which Python 3.10 neither has nor prints.
    vars(error).setdefault("__notes__", []).append(text)
    if sys.version_info < (3, 11):
        log.error("%s", text)

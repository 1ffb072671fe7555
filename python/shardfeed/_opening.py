"""Opens the native half of a Loader or a Dataset, and lets go of it at a fork and at exit."""

import atexit
import logging
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardfeed import _arguments, _native
from shardfeed._arguments import texts
from shardfeed._config import LoaderConfig
from shardfeed._errors import UsageError, log
from shardfeed._output import Output

Location = str | os.PathLike[str]

_QUIET_SECONDS = 30
_PATHS = ("cache_dir", "table_dir", "tokenizer", "mirror", "checksums")

_sessions: "weakref.WeakSet[_native.Session]" = weakref.WeakSet()


def _release_all_after_fork() -> None:
    for session in list(_sessions):
        session.release_after_fork()


def _close_all() -> None:
    for session in list(_sessions):
        session.close()


os.register_at_fork(after_in_child=_release_all_after_fork)
atexit.register(_close_all)


@dataclass(frozen=True)
class Opening:
    """All that names the data. It pickles."""

    sources: list[list[str]]
    keywords: list[tuple[str, str]]
    tokenizer_files: list[tuple[str, bytes]]
    socket: str | None
    config: LoaderConfig

    @classmethod
    def of(
        cls,
        owner: type,
        sources: Sequence[Any] | None,
        tokenizer: Any,
        socket: Location | None,
        options: dict[str, Any],
        config: LoaderConfig,
    ) -> "Opening":
        names = [[]] if sources is None else [_source(each) for each in sources]
        tokenizer_files = _arguments.tokenizer(tokenizer, options)
        keywords = _arguments.keywords(owner, options)
        return cls(names, keywords, tokenizer_files, texts("socket", socket)[0] if socket else None, config)

    def with_absolute_paths(self) -> "Opening":
        """For opening it again from another working folder."""

        def absolute(name: str, value: str) -> str:
            is_path = name in _PATHS and (os.path.exists(value) or (name == "cache_dir" and value[:1] != "~"))
            return os.path.abspath(value) if is_path else value

        return replace(
            self,
            sources=[[_native.absolute_source(name) for name in names] for names in self.sources],
            keywords=[(name, absolute(name, value)) for name, value in self.keywords],
            socket=self.socket and os.path.abspath(self.socket),
        )

    def open(self, output: Output, indices: Any = None) -> _native.Session:
        """Waits until the split is counted."""
        _native.log_to_stderr(log.isEnabledFor(logging.INFO))
        session = _native.Session(self.sources, self.keywords, self.tokenizer_files, self.socket, self.config, indices)
        _sessions.add(session)
        try:
            session.prepare(_SlowStart())
            output.attach(session)
        except BaseException:
            session.close()
            raise
        return session


class _SlowStart:
    """Says once why the constructor has not returned."""

    said = False

    def __call__(self, seconds: float, cause: str) -> None:
        if seconds > _QUIET_SECONDS and not self.said:
            self.said = True
            log.warning("still preparing the dataset (%s); `shardfeed prefetch` does this ahead, with progress", cause)


def _source(given: Any) -> list[str]:
    names = texts("source", given)
    if not (names and all(names)):
        raise UsageError(f"source is empty: {given!r}")
    return names

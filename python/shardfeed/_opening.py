"""Opens the native half of a Loader or a Dataset, and lets go of it at a fork and at exit."""

import atexit
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardfeed import _arguments, _native
from shardfeed._arguments import texts
from shardfeed._config import LoaderConfig
from shardfeed._errors import log
from shardfeed._output import Output
from shardfeed._source import Location, Source, as_source

_QUIET_SECONDS = 30
_PROGRESS_SECONDS = 3
_PATHS = ("cache_dir", "table_dir", "tokenizer", "mirror", "checksums", "metadata", "chat_template")

_sessions: "weakref.WeakSet[_native.Session]" = weakref.WeakSet()


def _release_all_after_fork() -> None:
    for session in list(_sessions):
        session.release_after_fork()


def _close_all() -> None:
    for session in list(_sessions):
        session.close()


os.register_at_fork(after_in_child=_release_all_after_fork)
atexit.register(_close_all)


class _Asked(NamedTuple):
    names: list[str]
    keywords: list[tuple[str, str]]
    tokenizer: int


@dataclass(frozen=True)
class Opening:
    """All that names the data. It pickles."""

    sources: list[_Asked]
    # The files of each live tokenizer, which the sources name by place.
    tokenizers: list[list[tuple[str, bytes]]]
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
        tokenizers = {tuple(_arguments.tokenizer(tokenizer, options)): 0}
        common = _arguments.keywords(owner, options)

        def asked(source: Source) -> _Asked:
            keywords = [pair for pair in common if pair[0] not in source._own_options] + list(source._keywords)
            files = source._tokenizer_files
            place = 0 if files is None else tokenizers.setdefault(files, len(tokenizers))
            return _Asked(list(source._names), keywords, place)

        given = [as_source(source) for source in sources or []]
        each = [asked(source) for source in given] or [_Asked([], common, 0)]
        config = {**config, "own_splits": [source._split for source in given]}
        return cls(each, list(map(list, tokenizers)), texts("socket", socket)[0] if socket else None, config)

    def with_absolute_paths(self) -> "Opening":
        """For opening it again from another working folder."""

        def absolute(name: str, value: str) -> str:
            is_path = name in _PATHS and (os.path.exists(value) or (name == "cache_dir" and value[:1] != "~"))
            return os.path.abspath(value) if is_path else value

        def of_source(source: _Asked) -> _Asked:
            keywords = [(name, absolute(name, value)) for name, value in source.keywords]
            return _Asked([_native.absolute_source(name) for name in source.names], keywords, source.tokenizer)

        sources = [of_source(source) for source in self.sources]
        return replace(self, sources=sources, socket=self.socket and os.path.abspath(self.socket))

    def open(self, output: Output, indices: Any = None) -> _native.Session:
        """Waits until the split is counted, or under Streamed listed."""
        session = _native.Session(self.sources, self.tokenizers, self.socket, self.config, indices)
        _sessions.add(session)
        try:
            session.prepare(_SlowStart())
            if session.knows_columns():
                output.attach(session)
        except BaseException:
            session.close()
            raise
        return session


class _SlowStart:
    """Logs the constructor's progress, and warns once if it takes long."""

    logged = 0.0
    has_warned = False

    def __call__(self, seconds: float, cause: str, progress: str) -> None:
        if seconds > _QUIET_SECONDS and not self.has_warned:
            self.has_warned = True
            log.warning("still preparing the dataset (%s): %s; `shardfeed prefetch` does this ahead", cause, progress)
        elif seconds >= self.logged + _PROGRESS_SECONDS:
            self.logged = seconds
            log.info("preparing: %s", progress)

"""What a Loader and a Dataset both say of their data."""

from shardfeed import _native
from shardfeed._pipelines import Tail


class Described:
    def _describe(self, session: _native.Session, tails: list[Tail]) -> None:
        self._schema = dict(session.types()) | {tail.column: "object" for tail in tails}
        self._classes = dict(session.classes())

    def _learn_columns(self) -> None:
        """For one that could not describe itself when it was made."""

    @property
    def columns(self) -> list[str]:
        """The keys of a batch or a sample, before any `map`."""
        return list(self.schema)

    @property
    def schema(self) -> dict[str, str]:
        """The type of one row of each column, such as "int64" or "uint8 [1, 28, 28]". A callable's is "object"."""
        self._learn_columns()
        return dict(self._schema)

    @property
    def classes(self) -> dict[str, list[str]]:
        """The names that numbers stand for: of each label column that has them, and each category of a `Stack`."""
        self._learn_columns()
        return {column: list(names) for column, names in self._classes.items()}

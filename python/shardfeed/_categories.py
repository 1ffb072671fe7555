"""Keeps a category's code the same in every split: those of `train` come first, and keep theirs."""

import dataclasses
from typing import Any

from shardfeed import _native, _pipelines
from shardfeed._config import LoaderConfig
from shardfeed._errors import UsageError
from shardfeed._opening import Opening
from shardfeed._output import Output
from shardfeed._stack import Stack
from shardfeed._user.code import UserCode

_TRAIN = "train"


def open_with_codes(opening: Opening, output: Output, indices: Any) -> tuple[Opening, _native.Session]:
    """Opens it, and returns with the session what opens the same again."""
    session = opening.open(output, indices)
    config = opening.config
    stacks = [steps["stack"] for _, steps in config["transforms"] if steps["stack"]]
    unnamed = {column for stack in stacks for column in stack["columns"] if column not in stack["classes"]}
    splits = {(split or config["split"]).partition("[")[0] for split in config["own_splits"] or [None]}
    if not unnamed or splits == {_TRAIN} or not session.knows_columns():
        return opening, session
    categorical = [column for column, _ in session.classes() if column in unnamed]
    if not categorical:
        return opening, session
    session.close()
    leading = _of_train(opening, categorical)
    transforms = [
        (name, steps | {"stack": steps["stack"] and steps["stack"] | {"leading": leading}})
        for name, steps in config["transforms"]
    ]
    opening = dataclasses.replace(opening, config={**config, "transforms": transforms})
    return opening, opening.open(output, indices)


def classes_of(opening: Opening, columns: list[str]) -> dict[str, list[str]]:
    """What a `Stack` of these columns would have."""
    _, session = open_with_codes(_stacking(opening, columns), _plain_output(), None)
    return _classes_then_close(session)


def _of_train(opening: Opening, columns: list[str]) -> dict[str, list[str]]:
    own = _stacking(opening, columns)
    config: LoaderConfig = {**own.config, "split": _TRAIN, "own_splits": []}
    try:
        return _classes_then_close(dataclasses.replace(own, config=config).open(_plain_output()))
    except UsageError as error:
        if f"there is no split `{_TRAIN}`" not in str(error):
            raise
        return {}


def _stacking(opening: Opening, columns: list[str]) -> Opening:
    pipelines, _ = _pipelines.describe({columns[0]: Stack(columns)})
    config: LoaderConfig = {
        **opening.config,
        "columns": columns[:1],
        "transforms": list(pipelines.items()),
        "order": {**opening.config["order"], "by_length": None},
        "form": "tensors",
        "resident": False,
    }
    return dataclasses.replace(opening, config=config)


def _plain_output() -> Output:
    return Output("numpy", None, False, None, UserCode([]))


def _classes_then_close(session: _native.Session) -> dict[str, list[str]]:
    try:
        return dict(session.classes())
    finally:
        session.close()

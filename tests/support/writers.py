"""Imports the writers of other libraries' files, which `make` installs apart and without what they depend on."""

import importlib
import sys
import types
from pathlib import Path
from unittest import mock

FOLDER = Path(sys.prefix, "writers")
# Their `__init__` would import whole training frameworks, of other versions than ours.
BARE_PACKAGES = ["megatron.core", "megatron.core.datasets", "olmo_core", "olmo_core.data"]
# Logging and cloud storage, which writing a local file does not use.
UNUSED_MODULES = ["megatron.core.utils", "olmo_core.io", "olmo_core.utils", "olmo_core.data.types"]


def load(module, bare=()):
    """Call it in a process of its own. `bare` names more packages whose `__init__` is not to run."""
    if str(FOLDER) not in sys.path:
        sys.path.append(str(FOLDER))
    for name in [*BARE_PACKAGES, *bare]:
        package = sys.modules.setdefault(name, types.ModuleType(name))
        package.__path__ = [str(FOLDER.joinpath(*name.split(".")))]
    for name in UNUSED_MODULES:
        sys.modules.setdefault(name, mock.MagicMock())
    return importlib.import_module(module)

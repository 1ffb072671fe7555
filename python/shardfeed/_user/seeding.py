"""Gives each call of a callable random numbers of its own."""

import contextlib
import functools
import hashlib
import inspect
import itertools
import random
import struct
import sys
import threading
from collections.abc import Iterator
from types import CellType, CodeType
from typing import Any

import numpy as np

from shardfeed._errors import UsageError

# How far from a callable an object that has its own generator is looked for.
_SEARCH_DEPTH = 4
_MOST_ITEMS_SEARCHED = 256


class _Call(threading.local):
    key: bytes | None = None
    generator: "np.random.Generator | None" = None


_call = _Call()


def rng() -> "np.random.Generator":
    """Inside a callable: a generator keyed by the seed, the epoch, the sample, the column and the step's place."""
    if _call.key is None:
        raise UsageError("rng() works only inside a callable of transforms, map or map_on_device, on its thread")
    if _call.generator is None:
        _call.generator = np.random.default_rng(int.from_bytes(_call.key[16:], "little"))
    return _call.generator


def key_of(*parts: object) -> bytes:
    """Saved states rest on it, so it never changes."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=32).digest()


def call_with(key: bytes, function: Any, value: Any) -> Any:
    outer = (_call.key, _call.generator)
    _call.key = key
    _call.generator = None
    try:
        return function(value)
    finally:
        _call.key, _call.generator = outer


def _seeds(key: bytes) -> tuple[int, ...]:
    """All three libraries use the Mersenne Twister, so one seed would give them one stream."""
    return struct.unpack_from("<4I", key)


def seed_globals(key: bytes) -> None:
    for_python, for_numpy, for_torch, _ = _seeds(key)
    random.seed(for_python)
    np.random.seed(for_numpy)
    # `torch.manual_seed` takes a hundred times as long, and reseeds CUDA.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(for_torch)


@contextlib.contextmanager
def borrowed_globals(key: bytes, of_device: list[Any]) -> Iterator[None]:
    """Seeds the global generators, and afterwards gives the training loop its own streams back."""
    torch = sys.modules.get("torch")
    generators = [torch.default_generator, *of_device] if torch else []
    of_python = random.getstate()
    of_numpy = np.random.get_state()
    of_torch = [generator.get_state() for generator in generators]
    try:
        seed_globals(key)
        for generator in of_device:
            generator.manual_seed(_seeds(key)[2])
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        for generator, state in zip(generators, of_torch, strict=True):
            generator.set_state(state)


def seed_each(owners: list[Any], key: bytes) -> None:
    for at, owner in enumerate(owners):
        owner.set_random_seed(_seeds(key_of(key, at))[3])


def owners_of_generators(function: Any) -> list[Any]:
    """What has `set_random_seed`, as albumentations does: the callable itself, or objects that it refers to."""
    owners = []
    seen: set[int] = set()
    level = [function]
    for _ in range(_SEARCH_DEPTH + 1):
        fresh = {id(each): each for each in level if id(each) not in seen}
        seen.update(fresh)
        level = []
        for each in fresh.values():
            if hasattr(type(each), "set_random_seed"):
                owners.append(each)
            else:
                level += _referents(each)[:_MOST_ITEMS_SEARCHED]
    return owners


def _referents(holder: Any) -> list[Any]:
    if inspect.isfunction(holder):
        names = _names(holder.__code__)
        named = [holder.__globals__.get(name) for name in names]
        # Such as `config.train_steps`. All that a module or a class holds would be too much.
        scopes = [vars(each) for each in named if inspect.ismodule(each) or inspect.isclass(each)]
        named += [scope[name] for scope in scopes for name in names if name in scope]
        defaults = [*(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values()]
        return [*(holder.__closure__ or ()), *named, *defaults]
    if inspect.ismethod(holder):
        return [holder.__self__, holder.__func__]
    if isinstance(holder, functools.partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if isinstance(holder, CellType):
        with contextlib.suppress(ValueError):
            return [holder.cell_contents]
    if isinstance(holder, list | tuple | dict):
        return list(itertools.islice(holder.values() if isinstance(holder, dict) else holder, _MOST_ITEMS_SEARCHED))
    if inspect.ismodule(holder) or inspect.isclass(holder):
        return []
    libraries = ("builtins", "torch", "torchvision", "numpy")
    classes = [each for each in type(holder).__mro__ if each.__module__.partition(".")[0] not in libraries]
    namespaces: list[Any] = [getattr(holder, "__dict__", {}), *map(vars, classes)]
    return [value for namespace in namespaces for value in namespace.values()]


def _names(code: CodeType) -> list[str]:
    """With those of its comprehensions and inner functions."""
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]

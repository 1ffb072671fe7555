"""Finds the arrays in a batch, and stacks samples into one."""

import copy
import dataclasses
import sys
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np

_NUMBERS = "biufc"
_SCALARS = (str, bytes, int, float, type(None))


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    # JAX's bfloat16 is of the kind "V", as records are.
    return isinstance(value, np.ndarray | np.generic) and (
        value.dtype.kind in _NUMBERS or value.dtype.name == "bfloat16"
    )


def replace(value: Any, is_leaf: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    """A copy of nested mappings, lists, tuples and dataclasses, with each leaf changed."""
    if is_leaf(value):
        return change(value)
    if isinstance(value, MutableMapping):
        changed = copy.copy(value)
        for key, item in value.items():
            changed[key] = replace(item, is_leaf, change)
        return changed
    if isinstance(value, list | tuple) and not all(isinstance(item, _SCALARS) for item in value):
        items = [replace(item, is_leaf, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, replace(getattr(value, field.name), is_leaf, change))
        return record
    return value


def tensors_in(batch: Any) -> list[Any]:
    found: list[Any] = []
    replace(batch, is_tensor, lambda tensor: found.append(tensor) or tensor)  # type: ignore[func-returns-value]
    return found


def samples_of(column: Any) -> Any:
    return column.unbind() if is_tensor(column) else column


def stack(samples: list[Any], format: str, channels_last: bool) -> Any:
    """Arrays of one shape become one of the `format`'s. Anything else stays a list."""
    if not samples or not all(is_tensor(each) or is_array(each) for each in samples):
        return samples
    if len({tuple(each.shape) for each in samples}) > 1:
        return samples
    reorders = channels_last and samples[0].ndim == 3
    if format != "torch":
        arrays = [each.numpy(force=True) if is_tensor(each) else each for each in samples]
        if reorders:
            return np.stack([each.transpose(1, 2, 0) for each in arrays]).copy().transpose(0, 3, 1, 2)
        return np.ascontiguousarray(np.stack(arrays))
    torch = sys.modules["torch"]
    tensors = [
        each.detach().as_subclass(torch.Tensor) if is_tensor(each) else torch.from_numpy(np.array(each, order="C"))
        for each in samples
    ]
    if reorders:
        return torch.stack([each.permute(1, 2, 0) for each in tensors]).contiguous().permute(0, 3, 1, 2)
    return torch.stack(tensors).contiguous()

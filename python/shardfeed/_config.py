"""What a Loader tells its native half. Each is read into the Rust struct of the same name."""

from typing import Any, TypedDict


class Windowing(TypedDict):
    shards: int
    lanes: int


class Mix(TypedDict):
    weights: list[float]
    epoch_size: int | None


class Grouping(TypedDict):
    size: int
    pool: int


class OrderConfig(TypedDict):
    shuffle: bool
    seed: int
    windowed: Windowing | None
    by_length: Grouping | None
    mix: Mix | None


class RowSlice(TypedDict):
    start: int | None
    stop: int | None
    in_percent: bool


class Rows(TypedDict):
    split: str
    slice: RowSlice | None


class Columns(TypedDict):
    columns: list[str] | None
    index: bool
    position_ids: bool


class TextConfig(TypedDict):
    best_fit: str | None
    pads_tail: bool
    padding: str | None
    pad_to_multiple_of: int | None
    padding_side: str | None
    pad_id: int | None
    padding_free: bool


class LoaderConfig(Rows, Columns):
    batch_size: int
    order: OrderConfig
    drop_last: bool
    seq_len: int | None
    text: TextConfig
    form: str
    resident: bool
    random_access: bool
    channels_last: bool
    transforms: list[tuple[str, dict[str, Any]]]

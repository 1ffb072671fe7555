"""What a Loader tells its native half. Each is read into the Rust struct of the same name."""

from typing import Any, TypedDict


class Windowing(TypedDict):
    shards: int
    lanes: int


class Phase(TypedDict):
    weights: list[float]
    at: dict[str, int]
    ramp: dict[str, int]


class MixPlan(TypedDict):
    weights: list[float]
    epoch_size: int | None
    phases: list[Phase]
    max_passes: list[int | None]


class Grouping(TypedDict):
    size: int
    pool: int


class OrderConfig(TypedDict):
    shuffle: bool
    seed: int
    windowed: Windowing | None
    streamed: Windowing | None
    by_length: Grouping | None
    mix: MixPlan | None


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


class LoaderConfig(Columns):
    split: str
    own_splits: list[str | None]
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

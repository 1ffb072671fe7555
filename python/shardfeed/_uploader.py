"""What stands between the native ring and the user. `delivery.rs` calls it, on the consumer's thread."""

from typing import Any

# An epoch and an offset.
Position = tuple[int, int]


class Uploader:
    """As it stands it does nothing, and a batch is its own ticket."""

    # The most batches that `upload` takes.
    group = 1
    # It is given more batches once fewer than this are on their way.
    ahead = 2

    def upload(self, batches: list[Any], positions: list[Position]) -> list[Any]:
        """Starts the work, and gives a ticket for each batch. One that is not wanted after all is just dropped."""
        return batches

    def hand_over(self, ticket: Any) -> Any:
        """The batch, or None if it is not finished."""
        return ticket

    def wait(self, ticket: Any, seconds: float) -> bool:
        """Returns whether the time went on the user's callables."""
        return False

    def is_busy(self) -> bool:
        """Whether the device is known to have work left."""
        return False

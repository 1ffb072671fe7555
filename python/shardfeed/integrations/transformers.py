"""Hugging Face's Trainer, taking Loaders where it takes datasets."""

from collections.abc import Callable
from typing import Any

import transformers
from transformers.trainer_callback import ExportableState

from shardfeed import Loader, UsageError
from shardfeed.integrations.accelerate import PreparedLoader

__all__ = ["Trainer"]


def _name_labels(batch: dict[str, Any]) -> dict[str, Any]:
    """As the default collator does."""
    return {"labels" if name == "label" else name: values for name, values in batch.items()}


class ShardfeedPosition(transformers.TrainerCallback, ExportableState):  # type: ignore[misc]
    """Keeps the Loader's state in each checkpoint's trainer_state.json, under this class's name."""

    _loader: Loader | None = None
    _step_size = 0

    def state(self) -> dict[str, Any]:
        saved = {} if self._loader is None else {"loader": self._loader.state_dict(), "step_size": self._step_size}
        return {"args": {}, "attributes": {}, **saved}

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if not isinstance(train_dataloader, PreparedLoader):
            return
        self._loader = loader = train_dataloader.loader
        self._step_size = loader.batch_size * loader.stats()["world_size"] * args.gradient_accumulation_steps
        saved = state.stateful_callbacks.setdefault(type(self).__name__, {})
        if state.global_step == 0 or args.ignore_data_skip:
            return
        if saved.get("step_size") != self._step_size:
            found = f"{saved['step_size']} samples" if "step_size" in saved else "no Loader"
            raise UsageError(
                f"the checkpoint's steps took {found}, and these take {self._step_size}; the Trainer resumes by "
                "counting steps, so it would lose or repeat samples\n"
                "hint: keep batch_size × world_size × gradient_accumulation_steps, or set ignore_data_skip=True"
            )
        loader.load_state_dict(saved["loader"])


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`train_dataset`, `eval_dataset` and `predict` take Loaders, whose own `batch_size` and order apply.

    Args:
        prepare_batch: Makes the model's arguments from a batch, in place of `data_collator`. The default renames
            `label` to `labels`.
    """

    def __init__(self, *args: Any, prepare_batch: Callable[[Any], Any] = _name_labels, **kwargs: Any) -> None:
        if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
            raise UsageError(f"transformers {transformers.__version__} cannot resume a Loader\nhint: upgrade it")
        if kwargs.get("data_collator") is not None and isinstance(kwargs.get("train_dataset"), Loader):
            raise UsageError("a Loader's batches come collated, so data_collator is unused\nhint: pass prepare_batch=")
        super().__init__(*args, **kwargs)
        self._prepare_batch = prepare_batch
        self.add_callback(ShardfeedPosition())

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, Loader):
            return PreparedLoader(self.accelerator, dataset, self._prepare_batch)
        return super()._get_dataloader(dataset, *args, **kwargs)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        # The callback has restored the position.
        is_ours = isinstance(dataloader, PreparedLoader)
        return dataloader if is_ours else super().get_resumed_dataloader(dataloader, num_batches)

    def num_examples(self, dataloader: Any) -> Any:
        is_ours = isinstance(dataloader, PreparedLoader)
        return dataloader.loader.num_samples if is_ours else super().num_examples(dataloader)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, PreparedLoader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        # The Trainer repeats a batch's loss this many times, for the gather to cut.
        given, self.args.per_device_eval_batch_size = self.args.per_device_eval_batch_size, dataloader.loader.batch_size
        self.gather_function = dataloader.gather
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args.per_device_eval_batch_size = given

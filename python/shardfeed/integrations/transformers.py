"""Hugging Face's Trainer, taking Loaders where it takes datasets."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import transformers
from accelerate import skip_first_batches
from packaging.version import Version
from transformers.trainer_callback import ExportableState
from transformers.trainer_pt_utils import find_batch_size

from shardfeed import Loader, UsageError
from shardfeed._errors import warn
from shardfeed.integrations.accelerate import PreparedLoader

__all__ = ["Trainer"]

_OLDEST = "4.57"


def _name_labels(batch: dict[str, Any]) -> dict[str, Any]:
    """As the default collator does."""
    return {"labels" if name == "label" else name: values for name, values in batch.items()}


def _skip_unless_ours(dataloader: Any, num_batches: int = 0) -> Any:
    return dataloader if isinstance(dataloader, PreparedLoader) else skip_first_batches(dataloader, num_batches)


def _warn_of_surprises(loader: Loader, args: Any) -> None:
    """What the Trainer would do with a dataset, and does not with a Loader."""
    if args.per_device_train_batch_size != loader.batch_size:
        warn(
            f"per_device_train_batch_size={args.per_device_train_batch_size} is not used: the Loader's "
            f"batch_size={loader.batch_size} applies; set both alike"
        )
    if not loader._order["shuffle"] and getattr(args, "train_sampling_strategy", None) != "sequential":
        warn("the Loader does not shuffle, so the Trainer trains in file order; give the Loader shuffle=True")


class ShardfeedPosition(transformers.TrainerCallback, ExportableState):  # type: ignore[misc]
    """Keeps the Loader's state in each checkpoint's trainer_state.json, under this class's name."""

    _loader: PreparedLoader | None = None
    _step_size = 0

    def state(self) -> dict[str, Any]:
        saved = {} if self._loader is None else {"loader": self._loader.state_dict(), "step_size": self._step_size}
        return {"args": {}, "attributes": {}, **saved}

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if not isinstance(train_dataloader, PreparedLoader):
            return
        self._loader = train_dataloader
        loader = train_dataloader.loader
        _warn_of_surprises(loader, args)
        self._step_size = loader.batch_size * loader._ranks_now()[1] * args.gradient_accumulation_steps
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
        train_dataloader.load_state_dict(saved["loader"])


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`train_dataset`, `eval_dataset` and `predict` take Loaders, whose own `batch_size` and order apply.

    Args:
        prepare_batch: Makes the model's arguments from a batch, in place of `data_collator`. The default renames
            `label` to `labels`.
    """

    def __init__(self, *args: Any, prepare_batch: Callable[[Any], Any] = _name_labels, **kwargs: Any) -> None:
        if Version(transformers.__version__) < Version(_OLDEST):
            raise UsageError(f"transformers {transformers.__version__} is too old\nhint: install {_OLDEST} or later")
        if kwargs.get("data_collator") is not None and isinstance(kwargs.get("train_dataset"), Loader):
            raise UsageError("a Loader's batches come collated, so data_collator is unused\nhint: pass prepare_batch=")
        super().__init__(*args, **kwargs)
        self._prepare_batch = prepare_batch
        self.add_callback(ShardfeedPosition())

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, Loader):
            return PreparedLoader(self.accelerator, dataset, self._prepare_batch)
        return super()._get_dataloader(dataset, *args, **kwargs)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if hasattr(transformers.Trainer, "get_resumed_dataloader"):
            return super().train(*args, **kwargs)
        # Before 5.25 no method can be overridden to keep the Trainer from skipping batches.
        with patch.object(transformers.trainer, "skip_first_batches", _skip_unless_ours):
            return super().train(*args, **kwargs)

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
        predict = self.prediction_step

        def with_loss_a_row(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            loss, *others = predict(model, inputs, *args, **kwargs)
            rows = find_batch_size(inputs) or dataloader.loader.valid_rows
            return (None if loss is None else loss.repeat(rows), *others)

        self.gather_function = dataloader.gather
        # The Trainer would repeat every batch's loss as often as a full one has rows.
        with (
            patch.object(self.args, "per_device_eval_batch_size", 1),
            patch.object(self, "prediction_step", with_loss_a_row),
        ):
            return super().evaluation_loop(dataloader, *args, **kwargs)

"""The Loader: its arguments, its ranks and its life cycle. Batches come straight from native code."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from shardfeed import _native, _pipelines, _ranks, _rows, _state, _text, _unpacking
from shardfeed._arguments import flag, whole
from shardfeed._categories import open_with_codes
from shardfeed._config import LoaderConfig
from shardfeed._described import Described
from shardfeed._errors import UsageError, log
from shardfeed._mix import Mix
from shardfeed._opening import Opening
from shardfeed._order import ByLength, Shuffle, Streamed, order_config
from shardfeed._output import Output
from shardfeed._source import Location, Source
from shardfeed._user.code import UserCode

if TYPE_CHECKING:
    import torch
    from typing_extensions import Self

_MAX_THREADS = 1024
_NOT_A_DATASET = (
    "a Loader is not a Dataset: in a DataLoader, a worker or another process it would repeat or drop samples\n"
    "hint: iterate over the Loader itself, in the process that made it; to save its position, use state_dict(); "
    "for a DataLoader, use shardfeed.Dataset"
)


class _NoLengthError(UsageError, TypeError):
    """`list` and the frameworks take a TypeError to mean that there is no length."""


class Loader(Described):
    """Gives this rank its batches of a dataset. Each `for` over it is one epoch.

    The constructor waits until the split's samples are counted: no time with a manifest or a warm cache, and
    otherwise until the split is downloaded and decoded. Under `Streamed` it waits only for the listing.

    Args:
        source: A preset, URL, file, folder, glob or manifest, a list of URLs or files, a `Source`, a `Mix` or a mix
            file. The default is `$SHARDFEED_SOURCE`, or whatever the daemon serves.
        split: The split to read, or a slice of its rows, such as "train[:5000]" or "train[90%:]".
        columns: The columns to read, in order. The default is all.
        batch_size: Rows for this rank.
        shuffle: False is file order; True is a global shuffle, new in each epoch; `Windowed` is for data larger than
            a node, `Streamed` for such data with nothing counted, and `ByLength` for padded text.
        indices: The sample numbers that make an epoch, repeats allowed. The default is all.
        seed: Keys the shuffle. All ranks need the same one.
        drop_last: Leaves out an epoch's last, short step.
        format: What a batch is: a dict of "torch", "numpy" or "jax" arrays, with lists for text, bytes and ragged
            values; or for "arrow", a `pyarrow.RecordBatch`.
        device: The torch device that batches arrive on. "cuda" is the current one at the first `len` or `iter`.
        resident: Copies a fixed-width dataset to the device once, and gathers there.
        transforms: For each column, a step such as `Normalize`, a callable that takes one sample, or a list of those.
            `From` makes a new column.
        map: Is called on each batch, ahead of the consumer, and returns the batch.
        map_on_device: The same once the batch is on its device, on the side stream.
        num_workers: The processes that run `map` and the callables of `transforms`. The default is 1, and with 0 a
            thread of this process runs them.
        memory_format: With `torch.channels_last`, images are gathered in that layout.
        tokenizer: A Hub name, a path or a live fast tokenizer. The default is the manifest's.
        seq_len: Packs documents into sequences of this many tokens. Without it or `padding`, `input_ids` is ragged.
        packing: "concat", the default, joins documents and cuts them anywhere; "best_fit" keeps them whole.
        tail: Under "concat", whether the short end of a shard is dropped, as by default, or padded.
        overlong: Under "best_fit", what becomes of a document longer than `seq_len`. The default is "truncate".
        padding: Pads rows to the batch's longest, or to `max_length`, and adds `attention_mask`.
        pad_to_multiple_of: Rounds the padded length up.
        padding_side: The default is the tokenizer's.
        pad_id: The default is the tokenizer's, or else EOS.
        padding_free: Joins a batch into one row, with the bounds that flash attention takes.
        position_ids: Adds `position_ids`, which restart at each document of a packed sequence.
        index: Adds `index`: the sample's number in the split, or -1 for filler. A `Mix` adds `source` too.
        rank: The data-parallel rank. It is detected unless it is given with `world_size`.
        world_size: The number of data-parallel ranks.
        group: A torch process group that gives `rank` and `world_size`.
        socket: The daemon's socket. The default is `$SHARDFEED_SOCKET`; with neither, this process prepares the data.
        num_threads: Gathering threads. The default follows the batch's size and this rank's share of the CPUs.
        **options: The command's dataset and cache options, such as `where`, `holdout`, `task` and `cache_dir`.
    """

    def __init__(
        self,
        source: Location | Sequence[Location] | Source | Mix | None = None,
        split: str = "train",
        columns: str | Sequence[str] | None = None,
        *,
        batch_size: int,
        shuffle: Shuffle = False,
        indices: Iterable[int] | None = None,
        seed: int = 0,
        drop_last: bool = False,
        format: Literal["torch", "numpy", "jax", "arrow"] = "torch",
        device: "torch.device | str | int | None" = None,
        resident: bool = False,
        transforms: _pipelines.Transforms | None = None,
        map: Callable[[Any], Any] | None = None,
        map_on_device: Callable[[Any], Any] | None = None,
        num_workers: int | None = None,
        memory_format: "torch.memory_format | str | None" = None,
        tokenizer: Any = None,
        seq_len: int | None = None,
        packing: Literal["concat", "best_fit"] | None = None,
        tail: Literal["drop", "pad"] | None = None,
        overlong: Literal["truncate", "split", "drop"] | None = None,
        padding: Literal["longest", "max_length"] | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: Literal["left", "right"] | None = None,
        pad_id: int | None = None,
        padding_free: bool = False,
        position_ids: bool = False,
        index: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        group: "torch.distributed.ProcessGroup | None" = None,
        socket: Location | None = None,
        num_threads: int | None = None,
        **options: Any,
    ) -> None:
        data = sys.modules.get("torch.utils.data")
        if data is not None and data.get_worker_info() is not None:
            raise UsageError(_NOT_A_DATASET)
        self._given_ranks = _given_ranks(rank, world_size, group)
        self._group = group
        self._ranks: _ranks.Ranks | None = None
        self._threads = None if num_threads is None else whole("num_threads", num_threads, 1, _MAX_THREADS)
        mix = source if isinstance(source, Mix) else None
        self._is_streamed = isinstance(shuffle, Streamed)
        pipelines, tails = _pipelines.describe(transforms)
        code = UserCode(tails, map, map_on_device, num_workers)
        self._may_be_mistaken_for_tuples = code.keeps_dicts and format != "arrow"
        self._output = Output(format, device, flag("resident", resident), memory_format, code)
        self._output.check(pipelines)
        text = _text.config(
            tokenizer, seq_len, packing, tail, overlong, padding, pad_to_multiple_of, padding_side, pad_id, padding_free
        )
        if text["padding_free"] and format == "arrow":
            raise UsageError('padding_free makes columns of several lengths, which format="arrow" cannot hold')
        if text["padding_free"] and any(tail.column.endswith("input_ids") for tail in tails):
            raise UsageError("padding_free joins the rows, so no callable can take each one's ids\nhint: use map")
        if isinstance(shuffle, ByLength) and seq_len is not None:
            raise UsageError("ByLength sorts rows, and all sequences of seq_len are as long\nhint: use shuffle=True")
        config: LoaderConfig = {
            "text": text,
            "split": _rows.split(split),
            "own_splits": [],
            "batch_size": whole("batch_size", batch_size, 1),
            "order": order_config(shuffle, seed, mix),
            "drop_last": flag("drop_last", drop_last),
            "seq_len": None if seq_len is None else whole("seq_len", seq_len, 1),
            **_rows.columns(columns, flag("index", index), flag("position_ids", position_ids), seq_len is not None),
            "form": self._output.form,
            "resident": bool(resident),
            "random_access": False,
            "channels_last": self._output.channels_last,
            "transforms": list(pipelines.items()),
        }
        # What all ranks must agree on.
        self._order: dict[str, Any] = {
            "batch_size": config["batch_size"],
            **config["order"],
            "drop_last": config["drop_last"],
            "seq_len": config["seq_len"],
            "packing": text["best_fit"] or text["pads_tail"],
        }
        sources = None if source is None else mix.sources if mix else [source]
        opening = Opening.of(Loader, sources, tokenizer, socket, options, config)
        self._config = config
        self._meeting_point = "" if world_size == 1 else _ranks.meeting_point(split.partition("[")[0])
        self._opening, self._session = open_with_codes(opening, self._output, _rows.indices(indices))
        self._tails = tails
        if self._session.knows_columns():
            self._describe(self._session, tails)
        # A mix file's weights are among no arguments, and a Mix's may be too long to show.
        self._order["mix"] = self._session.schedule_digest() if self._session.stats().get("sources") else None

    def _ranks_now(self) -> tuple[int, int]:
        """The rank and the world size, which this does not fix."""
        ranks = self._ranks or self._given_ranks or _ranks.detect()
        return ranks.rank, ranks.world_size

    def _learn_columns(self) -> None:
        if not hasattr(self, "_schema"):
            self._session.learn_columns(*self._ranks_now())
            self._describe(self._session, self._tails)

    def _require_length(self) -> None:
        if self._is_streamed:
            raise _NoLengthError("a Streamed Loader has no epochs, and so no length\nhint: stop after so many steps")

    def _start(self) -> None:
        """Fixes the rank at the first call, and notices later if it has changed."""
        fingerprint = self.fingerprint
        ranks = self._given_ranks or _ranks.detect()
        if self._ranks is not None and ranks[:2] != self._ranks[:2]:
            # A finished job may still read after destroying its process group.
            if (self._ranks.found_by, ranks.found_by) == ("torch.distributed", "no launcher"):
                return
            raise UsageError(
                f"this Loader started as {self._ranks}, but the process is now {ranks}\n"
                "hint: call init_process_group before the first len() or iter(), or pass rank= and world_size="
            )
        if self._meeting_point and _ranks.check_agreement(
            self._meeting_point, ranks, self._group, {"fingerprint": fingerprint, **self._order}
        ):
            self._meeting_point = ""
        if self._ranks is None:
            self._learn_columns()
            rank_info = (ranks.rank, ranks.world_size, _ranks.neighbours(), _ranks.sharing_cpus())
            self._output.start(self._session, self._config, rank_info, self._threads)
            self._ranks = ranks
            log.info("reading as %s", ranks)

    def __iter__(self) -> Iterator[Any]:
        """Starts a pass, and ends the one before."""
        if self._may_be_mistaken_for_tuples:
            _unpacking.check(sys._getframe(1), self.columns)
            self._may_be_mistaken_for_tuples = False
        self._start()
        self._output.begin_pass()
        return _native.Pass(self._session)

    def __len__(self) -> int:
        """All steps of the running epoch, or else of the next. They are the same on every rank."""
        self._require_length()
        self._start()
        return self._session.steps()

    def __bool__(self) -> bool:
        # Otherwise `if loader:` would call `len`, and so fix the rank.
        return True

    def set_epoch(self, epoch: int) -> None:
        """Sets the next pass's epoch. The epoch that was just restored keeps its position."""
        self._session.set_epoch(whole("epoch", epoch))

    def seek(self, step: int) -> None:
        """Makes the next pass start at `step` of the current epoch, reading nothing before it. A running pass ends."""
        step = whole("step", step)
        # To start would read the first window.
        if not self._is_streamed:
            self._start()
        self._session.seek(step, self._ranks_now()[1])

    def trace(self, step: int, epoch: int | None = None) -> list[dict[str, Any]]:
        """What all ranks' rows hold at a step of an epoch, by default the current one. The position does not move.

        Each row has its `rank`, `source`, `index` and `documents`. Each of those has its `file`, its `row` there before
        any filter, and the `start` and `end` of its tokens that the row holds, which are None without tokens.
        """
        epoch = None if epoch is None else whole("epoch", epoch)
        return self._session.trace(whole("step", step), epoch, self._ranks_now()[1])

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered: small, plain JSON, and the same on every rank."""
        return dict(json.loads(self._session.state()))

    def lane_state(self) -> dict[str, Any]:
        """Under `Streamed`: where this rank's lanes stand, and the digests of the shards that they are reading."""
        return dict(json.loads(self._session.lane_state(*self._ranks_now())))

    def load_state_dict(
        self, state_dict: Mapping[str, Any], *, lanes: Iterable[Mapping[str, Any]] | None = None
    ) -> None:
        """Makes the next pass go on where the state was saved, at any batch size and world size.

        Under `Streamed`, `lanes` takes the `lane_state()` of any ranks, which spares reading finished shards again.
        """
        hints = _state.lanes_to_texts(lanes)
        self._session.restore(_state.to_text(state_dict))
        if hints:
            self._session.take_hints(hints)

    @property
    def position(self) -> int:
        """The samples that all ranks have been given, counted over all epochs, as `Mix.then` counts them."""
        return self._session.position()

    @property
    def sampler(self) -> "_Sampler":
        """For loops that call `loader.sampler.set_epoch`."""
        return _Sampler(self)

    @property
    def batch_size(self) -> int:
        """Rows for this rank."""
        return int(self._order["batch_size"])

    @property
    def epoch(self) -> int:
        """The running pass's epoch, or else the next one's."""
        return self._session.epoch()

    @property
    def num_samples(self) -> int:
        """The samples in an epoch, over all ranks."""
        self._require_length()
        return self._session.samples()

    @property
    def fingerprint(self) -> str:
        """A hash of the split's name, its files' digests in order, the recipe, and any slice or indices."""
        return self._session.fingerprint()

    @property
    def valid_rows(self) -> int:
        """The rows of the last batch that are not filler."""
        return self._session.valid_rows()

    def stats(self) -> dict[str, Any]:
        """This rank's rate, and how long it has waited for what. The ranks are None until they are detected.

        With a `Mix` or `Streamed`, `sources` has this rank's samples and tokens of each source, and the job's passes.
        """
        ranks = self._ranks or self._given_ranks
        rank, world_size = ranks[:2] if ranks else (None, None)
        return {**self._session.stats(), "rank": rank, "world_size": world_size, "epoch": self.epoch}

    def close(self) -> None:
        """Releases the threads, workers, tables and socket. Batches stay valid, and so do `state_dict` and `stats`."""
        self._session.close()
        self._output.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError(f"cannot pickle or copy this: {_NOT_A_DATASET}")

    def __getitems__(self, _: object) -> NoReturn:
        """What torch's DataLoader calls."""
        raise UsageError(_NOT_A_DATASET)


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch


def _given_ranks(rank: int | None, world_size: int | None, group: Any) -> _ranks.Ranks | None:
    if rank is None and world_size is None:
        return None if group is None else _ranks.of_group(group)
    if rank is None or world_size is None or group is not None:
        raise UsageError("pass both rank and world_size, or group, or none of them")
    ranks = _ranks.Ranks(whole("rank", rank), whole("world_size", world_size, 1), "given")
    if ranks.rank >= ranks.world_size:
        raise UsageError(f"rank {rank} is not in a world of size {world_size}")
    return ranks

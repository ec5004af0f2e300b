"""`feedrate.Loader`: its arguments, its saved state, and the work that it keeps under way."""

import operator
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from feedrate import usercode
from feedrate.dataset import reader
from feedrate.dataset.disk_cache import open_caches
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.loader import arguments, gpu, transfer
from feedrate.loader.batch import Batch
from feedrate.loader.batch_groups import group_size
from feedrate.loader.computed_order import ComputedOrder
from feedrate.loader.order import (
    LAST_BATCH,
    Position,
    Share,
    Stretch,
    epoch_order,
    rank_order,
    rank_runs,
    reordered,
    rest_after,
    runs_among,
    shares_during,
    stretch_seed,
)
from feedrate.loader.passes import Pass, PassPlan, Threads, naming
from feedrate.loader.read_ahead import Windows, exceeds_memory, is_large
from feedrate.loader.samples import Indices, Samples
from feedrate.loader.selection import Selection
from feedrate.loader.state import Resumable
from feedrate.loader.window_samples import WindowSamples, samples_of
from feedrate.records.windows import ReadOptions
from feedrate.storage import AT_ONCE
from feedrate.storage.cassandra_table import ROWS_AT_ONCE
from feedrate.workloads.backends import native_decoder
from feedrate.workloads.function import UserFunction
from feedrate.workloads.recipes import workload_for
from feedrate.workloads.transforms.explanation import TIMED_SAMPLES, explanation
from feedrate.workloads.transforms.named import CROP
from feedrate.workloads.transforms.view import name_of

# Samples in a task. Each task takes the GIL for a while, so many threads get larger ones.
_SMALLEST_TASK, _LARGEST_TASK = 16, 64


def _opened(path: Any, split: str | None) -> tuple[reader.Dataset, str | None]:
    """The dataset, and its split's name if the user chose it."""
    if not isinstance(path, reader.Dataset):
        return reader.open(path, split), split
    if split is not None and split.lower() != path.split.lower():
        raise ValueError(f"split is {split!r}, but the dataset was opened as {path.split!r}")
    return path, path.split if len(path.manifest.splits) > 1 else split


def _function_in(workload: Any) -> Callable[..., Any] | None:
    if callable(workload):
        return workload
    return usercode.load(workload) if workload and usercode.is_named_like_one(workload) else None


class Loader(Resumable):
    """Yields each sample of a converted dataset once an epoch, as dicts of batches.

    Every pass is a new epoch unless `set_epoch` says which. A seed gives the same batches whatever
    the number of threads. `docs/python.md` describes the arguments and the batches.
    """

    def __init__(
        self,
        path: "str | os.PathLike[str] | reader.Dataset",
        batch_size: int = 128,
        workload: str | Callable[[dict[str, Any]], Any] | None = None,
        split: str | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        last_batch: str = "even",
        *,
        transform: Any = None,
        size: int = ReadOptions.size,
        indices: Any = None,
        weights: Any = None,
        verify: bool = True,
        threads: int | None = None,
        prefetch: int = 2,
        scaled_decoding: bool = True,
        shuffle_buffer: int | None = None,
        requests: int | None = None,
        in_order: bool = True,
        direct: bool | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
        modalities: str | Sequence[str] | None = None,
        num_seq: int = ReadOptions.num_seq,
        seq_len: int | None = None,
        window: Any = None,
        stride: Any = None,
        jitter: str = ReadOptions.jitter,
        sample_rate: int = ReadOptions.sample_rate,
        seconds: float | None = ReadOptions.seconds,
        device: str | torch.device = "cpu",
        gpu_decoding: float | None = None,
    ) -> None:
        function = _function_in(workload)
        if last_batch not in LAST_BATCH:
            raise ValueError(unknown("last_batch", last_batch, LAST_BATCH))
        arguments.at_least(1, batch_size=batch_size, prefetch=prefetch)
        arguments.at_least(1, requests=1 if requests is None else requests)
        arguments.at_least(0, shuffle_buffer=shuffle_buffer or 0)
        if threads is not None:
            least = 0 if function or transform is not None else 1
            arguments.at_least(least, threads=(threads := operator.index(threads)))
        self._device = transfer.checked_device(device, gpu_decoding)

        self.dataset, split = _opened(path, split)
        # A function does not say what it is for, so its split decides whether to shuffle.
        name, self._shuffle = arguments.for_split(split, "eval" if function else workload, shuffle)
        options = arguments.read_options(
            self.dataset,
            name,
            custom=bool(function),
            modalities=modalities,
            num_seq=num_seq,
            seq_len=seq_len,
            window=window,
            stride=stride,
            jitter=jitter,
            sample_rate=sample_rate,
            seconds=seconds,
            size=int(size) if isinstance(size, np.integer) else size,
            transform=transform,
        )
        arguments.refuse_without_images(
            self.dataset, gpu_decoding=bool(gpu_decoding), scaled_decoding=not scaled_decoding
        )
        if gpu_decoding and transform not in (None, CROP):
            raise ValueError(f"gpu_decoding is only for the recipe {CROP}")
        arguments.refuse_for_windows(
            self.dataset, shuffle_buffer=shuffle_buffer, direct=direct, cache=cache
        )
        arguments.check_for_database(
            self.dataset, in_order, self._shuffle, shuffle_buffer or direct
        )
        with arguments.about_dataset(self.dataset):
            self._samples = self._samples_of(options)
        self._options, self._size_is_set = options, False
        work = workload_for(self.dataset.manifest.schema, options, name, function, scaled_decoding)
        self._decoder = native_decoder(work)
        self._selection = Selection.of(self._samples, indices, weights, self._shuffle)

        count = self._selection.count
        super().__init__(count, operator.index(batch_size), rank, world_size, last_batch)
        self._folder, self._seed, self._verify = self.dataset.manifest.folder, int(seed), verify
        self._threads, self._prefetch, self._gpu_decoding = threads, prefetch, gpu_decoding
        usual = ROWS_AT_ONCE if self.dataset.manifest.in_database else AT_ONCE
        self._requests, self._direct, self._in_order = requests or usual, direct, in_order
        self._cache = arguments.cache_options(self.dataset, cache, cache_size)
        self._windows = self._choose_windows(shuffle_buffer)
        manifest = self.dataset.manifest
        self._takes_saved_windows = shuffle_buffer is None and not (
            manifest.remote or manifest.compressed or manifest.in_database
        )
        self._planned: tuple[Any, PassPlan] | None = None  # with what it was planned for
        self._next_pass: Pass | None = None  # with the next epoch's first batches under way

    def _samples_of(self, options: ReadOptions) -> Samples:
        return samples_of(self.dataset, options)

    def _choose_windows(self, buffer: int | None) -> Windows:
        """Whether they pass the page cache by has no bearing on the order."""
        samples, selection, direct = self._samples, self._selection, self._direct
        # In windows, the repeats of a weighted sample would all come together.
        large = direct is None and not selection.repeats and is_large(samples, selection.count)
        if direct is None:
            direct = large and buffer != 0 and exceeds_memory(samples, selection.count)
        return Windows.choose(
            samples, self.batch_size, self._shuffle, buffer, self._requests, direct, large
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy that shared the next epoch's pass would get only what the other had left of it."""
        return (
            super().__getstate__()
            | {"_next_pass": None}
            | ({"_planned": None} if self._cache else {})
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("transform", "indices", "weights"):
            raise AttributeError(f"a Loader's {name} cannot be replaced. Make a new Loader.")
        super().__setattr__(name, value)

    @property
    def size(self) -> int:
        """That of a named recipe's pictures. A new one applies from the next pass."""
        return self._options.size

    @size.setter
    def size(self, size: int) -> None:
        old, schema = self._decoder.workload, self.dataset.manifest.schema
        arguments.check_size(
            schema, replace(self._options, size=size), old.name, bool(old.function)
        )
        options, self._size_is_set = replace(self._options, size=int(size)), True
        work = workload_for(schema, options, old.name, None, old.scaled_decoding)
        self._options, self._decoder = options, native_decoder(work)

    def explain(self) -> str:
        """Says which steps run natively and which in Python, and what they cost on some samples."""
        self._follow_transform()
        workload, samples = self._decoder.workload, self._samples
        if workload.function:
            return "In Python: your function, which also decodes."
        if not workload.views:
            first_step = "decode" if workload.decoded else "read"
            return f"Native: {', '.join([first_step, *map(name_of, workload.ops)])}."
        chosen = self._selection.indices
        records = np.arange(min(len(samples), TIMED_SAMPLES)) if chosen is None else chosen
        records = records[:TIMED_SAMPLES]
        columns = [samples.read(field, records, None, self._verify) for field in samples.fields]
        with naming(samples, workload, records):
            return explanation(workload, columns)

    def _follow_transform(self) -> None:
        """Its user may have changed it, which a DataLoader's new workers would see too."""
        if (workload := self._decoder.workload).views:
            decoder = native_decoder(workload)
            self._decoder = self._decoder if decoder.workload == workload else decoder

    def _identity(self) -> dict[str, Any]:
        return {
            "split": self.dataset.split,
            "dataset": self.dataset.manifest.table.id,  # the same in every format
            "frames": self._samples.frames,
            "records": len(self._samples),
            "shuffle": self._shuffle,
            "seed": self._seed,
            "last_batch": self._last_batch,
            "shuffle_buffer": self._windows.shuffle_buffer,
            "chunks": self._windows.chunks,
            **self._selection.marks,
            **self._samples.marks,
        }

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | ({"size": self.size} if self._size_is_set else {})
        if not self._in_order and 0 < state["batches"] < len(self):
            raise FeedrateError(
                "with in_order=False, no state can tell which samples of an epoch are still to "
                "come. Save it between epochs, or set in_order=True."
            )
        return state | {"last_batch": "partial"} if self._saved.position.partial else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A state of the first release lacks some keys, and has that release's `last_batch`."""
        lacking: dict[str, Any] = {
            key: self._identity()[key] for key in ("split", "dataset", "frames")
        }
        state = {**lacking, "restarts": 0, "sampler": {}, **state}
        manifest = self.dataset.manifest
        if state["dataset"] in {*manifest.provenance.get("earlier_tables", ())} - {
            manifest.table.id
        }:
            state = self._after_update(state)
        if "size" in state:
            self.size = state["size"]
        own, saved_buffer = self._windows, state["shuffle_buffer"]
        if self._takes_saved_windows and saved_buffer != own.shuffle_buffer:
            self._windows, self._planned = self._choose_windows(saved_buffer), None
        try:
            self._load_position(state)
        except ValueError:
            self._windows = own
            raise

    def _after_update(self, state: dict[str, Any]) -> dict[str, Any]:
        """The state of an earlier version of this dataset holds only between two epochs."""
        saved = Share(
            state["records"], state["batch_size"], 0, state["world_size"], self._last_batch
        )
        rest = rest_after((Stretch(*own) for own in state.get("earlier", ())), saved)
        has_begun = state["batches"] or state.get("earlier")
        if has_begun and state["batches"] < rest.steps:
            raise ValueError(
                f"the state was saved in the middle of epoch {state['epoch']}, and "
                f"{quoted(self._folder)} has been updated since. Call set_epoch in its place"
            )
        new = {key: self._identity()[key] for key in ("dataset", "records", "chunks")}
        start = {"epoch": state["epoch"] + bool(has_begun), "restarts": 0, "batches": 0}
        return state | new | start | {"earlier": ()}

    def _load_position(self, state: dict[str, Any]) -> None:
        if (state["last_batch"], self._last_batch) != ("partial", "even"):
            return super().load_state_dict(state)
        super().load_state_dict(state | {"last_batch": "even"})
        # The two differ only in an epoch's last two batches.
        steps = Share(self._sample_count, state["batch_size"], 0, state["world_size"], "even").steps
        self._move_to(replace(self._saved.position, partial=state["batches"] == steps - 1))

    @property
    def _plan(self) -> PassPlan:
        """For the rank, the GPU and the decoder that this process has now."""
        now = (self._share(), gpu.current(self._device))
        if not self._planned or (self._planned[0], self._planned[1].decoder) != (
            now,
            self._decoder,
        ):
            self._planned = now, self._new_plan(*now)
        return self._planned[1]

    def _task_size(self, share: Share, threads: int) -> int:
        """How many samples one task decodes."""
        usual = min(max(_SMALLEST_TASK, 2 ** (threads - 1).bit_length()), _LARGEST_TASK)
        if frames := self._samples.frames:  # they are large, so a batch must do for all threads
            usual = min(usual // 2 // frames, self.batch_size // threads)
        if self._decoder.reads_parts:  # a clip of a video
            usual = 1
        even = -(-share.count // threads)  # so that a small dataset has a task for each thread
        return max(1, min(usual, self.batch_size, even))

    def _new_plan(self, share: Share, device: torch.device) -> PassPlan:
        wanted = arguments.cores_of_rank() if self._threads is None else self._threads
        threads, size, windows = max(1, wanted), self.batch_size, self._windows
        decodes = bool(self._decoder.workload.decoded)
        task_size = self._task_size(share, threads) if decodes else size
        # The copy is all the work. But the memory that windows take must not grow with an array.
        tiled = isinstance(self._samples, WindowSamples)
        if not (tiled or decodes):
            self.dataset.map_if_small()
        # Enough under way to give every thread a task.
        ahead, group = self._prefetch + -(-threads // -(-size // task_size)) - 1, 1
        if to_gpu := transfer.choose(device, self._decoder, self._gpu_decoding):
            ahead += 3 if to_gpu.share else 1  # which spend time in nvJPEG and in the copy
        elif not decodes:
            group = group_size(self._samples.read_bytes * size, share.steps, threads, tiled)
            group = min(group, max(1, windows.size // size)) if windows.size else group
        return PassPlan(
            samples=self._samples,
            decoder=self._decoder,
            seed=self._seed,
            verify=self._verify,
            threads=wanted,
            task_size=task_size * group,
            group=group,
            ahead=ahead,
            windows=windows,
            transfer=to_gpu,
            caches=open_caches(self.dataset, self._samples.fields, *self._cache)
            if self._cache
            else {},
            in_order=self._in_order,
            shifts=self._decoder.workload.shifts_windows(self._shuffle),
            repeating=share if self._selection.repeats else None,
        )

    def _orders(
        self, shares: Sequence[Share], at: Position, members: Indices | None
    ) -> Iterator[Indices | ComputedOrder]:
        """Each rank's, when they share these `members`."""
        seed, samples = stretch_seed(self._seed, len(at.earlier)), shares[0].samples
        if isinstance(self._samples, WindowSamples):
            yield from (ComputedOrder(own, self._shuffle, seed, at, members) for own in shares)
            return
        if window := self._windows.shuffle_buffer:
            runs = runs_among(self._windows.run, members)
        else:
            whole = epoch_order(samples, self._shuffle, seed, at.epoch)
        for share in shares:
            mine = (share.rank, share.world_size, share.count)
            if window:
                order = rank_runs(samples, seed, at.epoch, *mine, window, runs)
            else:
                order = rank_order(whole, *mine)
            order = order if members is None else members[order]
            own = order[: replace(share, last_batch="partial").count]  # padding stays at the end
            if at.restarts and self._shuffle and len(own):
                own[:] = reordered(own, seed, at, window, self._windows.run)
            yield order

    def _members(self, share: Share, at: Position) -> Indices | None:
        """The epoch's samples that no earlier stretch has delivered."""
        members = self._selection.members(self._seed, at.epoch, self._shuffle)
        for number, stretch in enumerate(at.earlier):
            then = Position(at.epoch, stretch.restarts, earlier=at.earlier[:number])
            shares, rests = zip(
                *shares_during(stretch, rest_after(then.earlier, share)), strict=True
            )
            orders = self._orders(shares, then, members)
            members = np.concatenate([own[rest] for own, rest in zip(orders, rests, strict=True)])
            turns = np.concatenate([np.arange(rest.start, rest.stop) for rest in rests])
            members = np.sort(members) if self._shuffle else members[turns.argsort(kind="stable")]
        return members

    def _begin(self, share: Share, start: Position, threads: Threads) -> Pass:
        rest = rest_after(start.earlier, share)
        order: Indices | ComputedOrder = np.empty(0, np.int64)
        if rest.samples:
            (order,) = self._orders([rest], start, self._members(share, start))
        unpadded = replace(rest, last_batch="partial")
        own = unpadded.count if share.last_batch == "pad" else None
        return Pass(self._plan, threads, order, unpadded if start.partial else rest, start, own)

    def _prefetched_or_begun(self, share: Share, start: Position) -> Pass:
        begun, self._next_pass = self._next_pass, None
        if begun:
            fits = begun.plan is self._plan and (begun.process, begun.start) == (os.getpid(), start)
            if fits and not begun.has_failed_reads():  # an outage between epochs may be over
                return begun
            begun.close()
        return self._begin(share, start, Threads(self._plan.threads))

    def _batches(self, share: Share, start: Position) -> Generator[Batch, None, None]:
        self._follow_transform()
        plan = self._plan
        ahead = (plan.ahead - 1) * plan.group + 1  # with fewer batches under way, a group is begun
        # A window is too much to read on a guess, unless it is a database's, which is one batch.
        # And a user's function may change between epochs.
        has_large_windows = plan.windows.size and not self.dataset.manifest.in_database
        reads_on = not (has_large_windows or isinstance(plan.decoder, UserFunction))
        current, following, handed_on = self._prefetched_or_begun(share, start), None, False
        try:
            if current.pending:
                self.dataset.manifest.refresh()  # which raises if it was converted anew
            current.fill(ahead)
            while current.pending:
                batch = [current.take()]
                current.fill(ahead)
                if reads_on and (spare := ahead + plan.windows.ahead - current.batches_left) > 0:
                    next_epoch = Position(start.epoch + 1)
                    following = following or self._begin(share, next_epoch, current.threads)
                    following.start_early(spare)
                # Before the last batch, as a loop that counts its steps does not ask for more.
                if handed_on := following is not None and not current.pending:
                    self._next_pass = following
                yield batch.pop()  # a name for it would keep its memory from the pool
        finally:
            for own in () if handed_on else filter(None, (current, following)):
                own.close()

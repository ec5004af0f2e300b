"""The windows of tiled arrays, numbered. None is listed, so their number takes no memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.errors import FeedrateError, quoted, some, unknown
from feedrate.records.tiling import ArrayGroup, Region, Shape, TiledArray, Tiling

TOKENS = "tokens"
ORIGIN = "origin"  # in a batch: each window's group in its split, and its start along each axis
_MOST_BANDS = 32
_JUDGED = 1024  # windows that stand for all


def lengths_by_axis(option: str, given: Any, main: TiledArray) -> dict[str, int]:
    """From a number, a list or a mapping. A short list leaves out the axes of a few channels."""
    if not isinstance(given, Mapping):
        lengths = [*given] if isinstance(given, list | tuple) else [given]
        shape = main.uncut or main.shape
        by_size = sorted(range(len(main.axes)), key=lambda axis: -shape[axis])
        chosen, rest = sorted(by_size[: len(lengths)]), by_size[len(lengths) :]
        most = min(_MOST_BANDS, *(shape[axis] - 1 for axis in chosen)) if chosen else 0
        if len(chosen) != len(lengths) or any(shape[axis] > most for axis in rest):
            raise FeedrateError(
                f"{option} is {given}, but {quoted(main.name)} has the shape {[*main.shape]}. Name "
                f"its axes, which are {some(main.axes, 8)}, as in {{{main.axes[0]}: 4}}"
            )
        given = {main.axes[axis]: length for axis, length in zip(chosen, lengths, strict=True)}
    for name, length in given.items():
        if name not in main.axes:
            raise FeedrateError(f"{option}: {unknown('axis', str(name), main.axes)}")
        if not isinstance(length, Integral) or isinstance(length, bool) or length < 1:
            raise FeedrateError(f"{option} needs whole numbers from 1 up, but has {length!r}")
    if not given:
        raise FeedrateError(f"{option} names no axis")
    return {name: int(given[name]) for name in main.axes if name in given}


class WindowShape:
    """`window` and `stride`, along the axes of the first group's largest array."""

    def __init__(self, tiling: Tiling, window: Any, stride: Any) -> None:
        self._tiling, main = tiling, tiling[0].arrays[0]
        if window is None:
            raise FeedrateError(
                f"it holds large arrays, such as {quoted(main.name)} of the shape {[*main.shape]}. "
                "Say what a sample is, with window"
            )
        self.lengths = lengths_by_axis("window", window, main)
        if isinstance(stride, Integral):
            stride = dict.fromkeys(self.lengths, stride)
        elif isinstance(stride, list | tuple) and len(stride) == len(self.lengths):
            stride = dict(zip(self.lengths, stride, strict=True))
        self.steps = self.lengths | (
            {} if stride is None else lengths_by_axis("stride", stride, main)
        )
        if len(self.steps) > len(self.lengths):
            raise FeedrateError(f"stride must be for the window's axes: {some([*self.lengths])}")
        # Those that have none of its axes are the same in every window, and are left out.
        self.names = [own.name for own in tiling[0].arrays if {*own.axes} & {*self.lengths}]

    def shape_in(self, array: TiledArray) -> Shape:
        return tuple(self.lengths.get(*own) for own in zip(array.axes, array.shape, strict=True))

    def delivered(self) -> Iterator[tuple[str, np.dtype[Any], Shape]]:
        """Each array's name, and the type and shape of its windows."""
        for alike in zip(*(group.arrays for group in self._tiling), strict=True):
            if (first := alike[0]).name not in self.names:
                continue
            shape, dtype = self.shape_in(first), np.dtype(first.dtype)
            if other := next((own for own in alike if self.shape_in(own) != shape), None):
                raise FeedrateError(
                    f"the windows of {quoted(first.name)} would have the shapes {[*shape]} and "
                    f"{[*self.shape_in(other)]}. Add the axis that differs to window"
                )
            if any(own.unpacks for own in alike):
                dtype = np.result_type(dtype, np.float32)
            elif first.name == TOKENS and dtype.kind in "iu":
                dtype = np.dtype("<i8")
            yield first.name, dtype, shape

    def fitting(self, group: ArrayGroup) -> tuple[list[int], list[int]]:
        """Along each axis: how many windows fit, and the length that the last leaves over."""
        sizes = dict(zip(group.arrays[0].axes, group.arrays[0].shape, strict=True))
        each = [divmod(sizes[axis] - n, self.steps[axis]) for axis, n in self.lengths.items()]
        return [max(0, fit + 1) for fit, _ in each], [spare for _, spare in each]

    def first_windows(self, groups: Sequence[ArrayGroup], count: int) -> Iterator[ArrayGroup]:
        """The first groups, and the start of one more, with at least `count` windows in all."""
        for group in groups:
            if count <= 0:
                return
            (counts, spare), (axis, length) = self.fitting(group), next(iter(self.lengths.items()))
            if math.prod(counts) > count:
                rows = -(-count // math.prod(counts[1:]))
                group = _cut_group(group, axis, length + (rows - 1) * self.steps[axis] + spare[0])
            count -= math.prod(counts)
            yield group


def _cut_group(group: ArrayGroup, axis: str, size: int) -> ArrayGroup:
    def cut(array: TiledArray) -> TiledArray:
        each = zip(array.axes, array.shape, strict=True)
        shape = tuple(size if own == axis else n for own, n in each)
        return replace(array, shape=shape, uncut=array.uncut or array.shape)

    return replace(group, arrays=(*map(cut, group.arrays),))


class WindowGrid(WindowShape):
    """Those of one split: group by group, and in C order within a group.

    With `subset`, it has only every so-many-th window, up to a count: `(count, step)`.
    """

    def __init__(
        self, tiling: Tiling, split: str, window: Any, stride: Any, subset: Sequence[int] = ()
    ) -> None:
        super().__init__(tiling, window, stride)
        self.groups = [group for group in tiling if group.split == split]
        self._counts, self.spare = map(np.array, zip(*map(self.fitting, self.groups), strict=True))
        sizes = self._counts.prod(axis=1)
        self._firsts, self.total = sizes.cumsum() - sizes, int(sizes.sum())
        self.too_small = int((sizes == 0).sum())  # groups
        self.count, self._step = subset or (self.total, 1)

    def shifts(self, seed: int, epoch: int) -> NDArray[np.int64]:
        """For each group and axis, within what the grid leaves over. So every window still fits."""
        words = [seed & 0xFFFFFFFF, seed >> 32 & 0xFFFFFFFF, epoch, len(self.lengths)]
        draws = np.random.RandomState(words).random_sample(self.spare.shape)
        return (draws * (self.spare + 1)).astype(np.int64)

    def origins(self, indices: NDArray[np.int64], shifts: Any = None) -> NDArray[np.int64]:
        """A row for each window, as in a batch's `origin`."""
        numbers, found = indices * self._step, np.empty((len(indices), 1 + len(self.steps)), "<i8")
        found[:, 0] = groups = self._firsts.searchsorted(numbers, "right") - 1
        rest = numbers - self._firsts[groups]
        for axis, step in reversed([*enumerate(self.steps.values())]):
            rest, place = np.divmod(rest, self._counts[groups, axis]) if axis else (0, rest)
            found[:, 1 + axis] = place * step + (0 if shifts is None else shifts[groups, axis])
        return found

    def arrays(self, name: str) -> list[TiledArray]:
        """That of each group."""
        place = [array.name for array in self.groups[0].arrays].index(name)
        return [group.arrays[place] for group in self.groups]

    def regions(self, name: str, origins: Any) -> Iterator[tuple[TiledArray, Region]]:
        arrays = self.arrays(name)
        starts = self.corners(arrays[0], origins)
        stops = starts + self.shape_in(arrays[0])
        for group, *ends in zip(
            origins[:, 0].tolist(), starts.tolist(), stops.tolist(), strict=True
        ):
            yield arrays[group], tuple(map(slice, *ends))

    def corners(self, array: TiledArray, origins: Any) -> NDArray[np.int64]:
        """Where the windows start, along all axes of arrays like this one."""
        found = np.zeros((len(origins), len(array.axes)), np.int64)
        for column, axis in enumerate(self.lengths, 1):
            if axis in array.axes:
                found[:, array.axes.index(axis)] = origins[:, column]
        return found

    def name_of(self, index: int) -> str:
        group, *starts = self.origins(np.array([index]))[0].tolist()
        return f"{self.groups[group].name}, the window near {starts}"

    def window_bytes(self, names: Sequence[str]) -> int:
        """As it is stored."""
        firsts = (self.arrays(name)[0] for name in names)
        return sum(math.prod(self.shape_in(a)) * np.dtype(a.dtype).itemsize for a in firsts)

    def read_per_byte(self, names: Sequence[str], shifts: Any = None) -> float:
        """The bytes of the whole tiles that a window touches, for each byte of the window."""
        indices = np.random.RandomState(0).randint(self.count, size=_JUDGED, dtype=np.int64)
        origins, read = self.origins(indices, shifts), 0.0
        for arrays in map(self.arrays, names):
            tiles, corners = (
                np.array([a.tile for a in arrays])[origins[:, 0]],
                self.corners(arrays[0], origins),
            )
            touched = (corners + self.shape_in(arrays[0]) - 1) // tiles - corners // tiles + 1
            read += (touched * tiles).prod(axis=1).mean() * np.dtype(arrays[0].dtype).itemsize
        return float(read) / self.window_bytes(names)

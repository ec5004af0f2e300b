"""Our decoders for a transform: all in the kernel, or its start there and the rest in Python."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate.errors import describe
from feedrate.stages import DECODING, MOVING_BOXES, TRANSFORMING, USER_FUNCTION
from feedrate.workloads.arrays import stored_array
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.decoder import Columns, Decoder, Undecodable, blaming
from feedrate.workloads.ops import Draw
from feedrate.workloads.pictures.kernel import upright_sizes
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import MASK_ROLE, Input, Workload
from feedrate.workloads.transforms.boxes import moved_corners, store_boxes
from feedrate.workloads.transforms.kernel import Source, file_sources, make_views
from feedrate.workloads.transforms.library import PythonTransform, as_target
from feedrate.workloads.transforms.ops import choose_steps
from feedrate.workloads.transforms.outputs import (
    BFLOAT_BITS,
    joined_views,
    output_name,
    stacked_rows,
)
from feedrate.workloads.transforms.steps import Canvas
from feedrate.workloads.transforms.targets import (
    mask_classes,
    pillow_picture,
)
from feedrate.workloads.transforms.view import AS_PILLOW, AS_TV_IMAGE, View

_DRAWS_A_VIEW = 28  # enough for most samples of the usual recipes
Views = Sequence[Canvas]  # of one sample
Rows = Sequence[NDArray[Any]]  # for each view


def _decoded(field: Input, data: Any) -> tuple[Source, tuple[int, int]]:
    """By Pillow, for what the kernel declines."""
    with DECODING:
        picture = pillow_picture(field, data)
        return Source.of_pixels(np.asarray(picture.convert("RGB"))), picture.size


def _array_view(field: Input, data: Any) -> Any:
    return data if isinstance(data, np.ndarray) else stored_array(field, data)


def _array_type(view: View) -> np.dtype[Any]:
    return np.dtype(BFLOAT_BITS if view.dtype == "bfloat16" else view.dtype)


class Pictures:
    """Some samples' pictures, from position `first` of a batch on, and the steps of their views."""

    def __init__(
        self,
        field: Input,
        column: Sequence[Any],
        views: Sequence[View],
        draws: Sequence[Draw],
        first: int = 0,
    ) -> None:
        self._field, self._column, self._first = field, column, first
        self._tables = [np.frombuffer(view.values, np.uint8) for view in views]
        files = Blobs.of(column if field.kind == "bytes" else [None] * len(column))
        self._sources = file_sources(files.memory, files.lengths.tolist())
        self.sizes = list[Any](upright_sizes(files))
        self.samples: list[Views] = []
        try:
            for n, draw in enumerate(draws):
                if not self.sizes[n][0]:
                    self._sources[n], self.sizes[n] = _decoded(field, column[n])
                width, height = self.sizes[n]
                self.samples.append([choose_steps(view.ops, width, height, draw) for view in views])
        except Exception as error:
            raise Undecodable(describe(error), first + len(self.samples)) from error

    def make(self, rows: Rows, scaled: bool) -> None:
        made = make_views(self._sources, self.sizes, self.samples, rows, self._tables, scaled)
        for n in (n for n, done in enumerate(made) if not done):
            with blaming(self._first + n):
                source, self.sizes[n] = _decoded(self._field, self._column[n])
                self._make_one(source, n, [own[n] for own in rows], self._tables)

    def _make_one(self, source: Source, n: int, rows: Rows, tables: Rows | None) -> None:
        one = [row[None] for row in rows]
        if make_views([source], [self.sizes[n]], [self.samples[n]], one, tables) != [True]:
            raise MemoryError("its steps need more memory than there is")

    def move_mask(self, classes: NDArray[Any], n: int, rows: Rows) -> None:
        self._make_one(Source.of_pixels(classes), n, [row[None] for row in rows], None)


class NativeTransform(Decoder):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.draws = _DRAWS_A_VIEW * len(workload.views)
        self._numbers = [*range(len(workload.views))] if workload.lists_views else [None]

    def decode_many(self, columns: Columns, first: int, rng: SampleRng, out: Assembly) -> list[Any]:
        (image, *others), views = self.workload.decoded, self.workload.views
        places = range(first, first + len(columns[0]))
        with TRANSFORMING:
            pictures = Pictures(image, columns[0], views, [*map(rng.at, places)], first)
        rows = []
        for index, (view, number) in enumerate(zip(views, self._numbers, strict=True)):
            name, dtype = output_name(image.name, number, view.dtype), _array_type(view)
            sizes = [(own[index].height, own[index].width) for own in pictures.samples]
            for size in dict.fromkeys(sizes):
                with blaming(first + sizes.index(size)):
                    whole = stacked_rows(out, name, (view.channels, *size), dtype)
            rows.append(whole[first : places.stop])
        pictures.make(rows, self.workload.scaled_decoding)
        by_field = dict(zip(others, columns[1:], strict=True))
        for field in [field for field in others if field.role == MASK_ROLE]:
            self._move_masks(field, by_field.pop(field), pictures, first, out)
        for n, parts in enumerate(zip(*by_field.values(), strict=True)):
            with blaming(first + n), MOVING_BOXES:
                objects = dict(zip(by_field, map(_array_view, by_field, parts), strict=True))
                size, name = pictures.sizes[n], self.workload.name
                for number, canvas in zip(self._numbers, pictures.samples[n], strict=True):
                    store_boxes(objects, canvas.steps, size, name, number, first + n, out)
        return pictures.samples

    def _move_masks(
        self, field: Input, column: Sequence[Any], pictures: Pictures, first: int, out: Assembly
    ) -> None:
        def rows_of(dtype: Any) -> Rows:
            views = zip(self._numbers, pictures.samples[0], strict=True)
            shapes = {output_name(field.name, n): (own.height, own.width) for n, own in views}
            wholes = (stacked_rows(out, name, shape, dtype) for name, shape in shapes.items())
            return [whole[first : first + len(column)] for whole in wholes]

        made = [False] * len(column)
        if field.kind == "bytes" and all(own and own[24:25] == b"\x08" for own in column):
            files = Blobs.of(column)  # PNGs of 8 bits, by the look of them
            with blaming(first):
                rows = [own[:, None] for own in rows_of(np.uint8)]
            sources = file_sources(files.memory, files.lengths.tolist())
            made = make_views(sources, pictures.sizes, pictures.samples, rows, None)
        for n in (n for n, done in enumerate(made) if not done):
            with blaming(first + n), DECODING:
                classes = mask_classes(field, column[n], pictures.sizes[n])
                pictures.move_mask(classes, n, [own[n] for own in rows_of(classes.dtype)])

    def batch(self, outputs: dict[str, Any]) -> dict[str, Any]:
        import torch

        batch = super().batch(outputs)
        for field in (field for field in self.workload.decoded if field.role == MASK_ROLE):
            for view, number in zip(self.workload.views, self._numbers, strict=True):
                if view.mask_dtype:
                    name = output_name(field.name, number)
                    batch[name] = batch[name].to(getattr(torch, view.mask_dtype))
        return joined_views(batch)


def _in_form(view: View, values: NDArray[Any]) -> Any:
    """As the view's next step expects it."""
    import torch
    from torchvision import tv_tensors

    if view.form == AS_PILLOW:
        planes = [*map(Image.fromarray, values)]
        return Image.merge("RGB", planes) if len(planes) == 3 else planes[0].copy()
    tensor = torch.from_numpy(values).view(getattr(torch, view.dtype))
    return tv_tensors.Image(tensor) if view.form == AS_TV_IMAGE else tensor


class _Start(NamedTuple):
    """One sample, once the kernel has done its part."""

    parts: Any
    pictures: Pictures
    position: int  # in those
    values: Rows  # for each view


class PartlyNativeTransform(PythonTransform):
    """It runs in worker processes, where the kernel does the start of each view."""

    def _start(self, samples: Sequence[Any], draws: Sequence[Draw]) -> list[_Start]:
        """Raises if their views differ in size."""
        views, files = self.workload.views, [parts[0] for parts in samples]
        pictures, rows = Pictures(self.workload.decoded[0], files, views, draws), []
        for view, *canvases in zip(views, *pictures.samples, strict=True):
            (size,) = {(canvas.height, canvas.width) for canvas in canvases}
            rows.append(np.empty((len(samples), view.channels, *size), _array_type(view)))
        pictures.make(rows, self.workload.scaled_decoding)
        return [_Start(own, pictures, n, [r[n] for r in rows]) for n, own in enumerate(samples)]

    @property
    def _has_native_start(self) -> bool:
        return any(view.ops for view in self.workload.views)

    def started(self, samples: Sequence[Any], rng: SampleRng) -> list[tuple[Any, Draw]]:
        if self._has_native_start:
            draws = [*map(rng.at, range(len(samples)))]
            with suppress(Undecodable, ValueError):  # `apply` then starts each, and names a bad one
                return [*zip(self._start(samples, draws), draws, strict=True)]
        return super().started(samples, rng)

    def apply(self, parts: Any, draw: Draw | None) -> dict[str, Any]:
        if draw and self._has_native_start and not isinstance(parts, _Start):
            (parts,) = self._start([parts], [draw])
        return super().apply(parts, draw)

    def made_views(self, parts: Any) -> tuple[tuple[int, int], list[Any]]:
        if not isinstance(parts, _Start):
            return super().made_views(parts)
        (parts, pictures, n, rows), views, made = parts, self.workload.views, []
        size, canvases = pictures.sizes[n], pictures.samples[n]
        mask, corners, classes = self.stored_targets(parts, size)
        masks: list[Any] = [None] * len(views)
        if mask is not None:
            masks = [np.empty((canvas.height, canvas.width), mask.dtype) for canvas in canvases]
            pictures.move_mask(mask, n, masks)
        for view, canvas, values, mask in zip(views, canvases, rows, masks, strict=True):
            boxes = corners, classes
            if corners is not None:
                moved, kept = moved_corners(corners, canvas.steps, *size)
                boxes = moved[kept], classes[kept]
            if mask is not None and view.mask_dtype:
                mask = mask.astype(view.mask_dtype)
            picture = _in_form(view, values)
            target = as_target((canvas.width, canvas.height), mask, *boxes)
            with USER_FUNCTION:
                for step in view.rest:
                    picture, target = step(picture, target) if target else (step(picture), target)
            made.append((picture, target))
        return size, made

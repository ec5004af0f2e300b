"""Writes a split with FFCV's writer, and encodes no image anew."""

import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from ffcv.fields import BytesField, IntField, RGBImageField
from ffcv.libffcv import imdecode
from ffcv.memory_allocator import MemoryAllocator
from ffcv.writer import MIN_PAGE_SIZE, DatasetWriter, handle_sample
from numpy.typing import NDArray
from PIL import Image

from feedrate.peers.ffcv import columns
from feedrate.plugins import Field, Records, Unsupported, picture

_USUAL_PAGE = 4 * MIN_PAGE_SIZE
_LARGEST_PAGE = 2**30  # a page is written with one call, which takes under 2 GiB
_LONGEST_SIDE = 2**16 - 1
_NO_IMAGE = np.zeros((1, 1, 3), np.uint8)
# FFCV's fast DCT left 1,000 ImageNet photographs 38 dB or more from Pillow's, and each row 26.
_LEAST_DB, _LEAST_DB_OF_A_ROW = 35, 20


def write(records: Records, folder: Path) -> None:
    sizes, as_pixels = _survey(records)
    # A few odd images keep their files too, so that the copy still has every byte of the source.
    keeps_files = 0 < sum(as_pixels) <= records.size // 10
    largest = max(size + file * keeps_files for size, file in zip(sizes, as_pixels, strict=True))
    if largest > _LARGEST_PAGE:
        raise Unsupported("FFCV keeps each record in one page, which holds 1 GiB at most")
    # The header and the last page are padded to whole pages, which would swamp a small file.
    least = _USUAL_PAGE if records.size > 8 * _USUAL_PAGE else MIN_PAGE_SIZE
    types = {}
    for field in records.fields:
        own = _image_type() if field == records.image else columns.type_of(field)
        types[columns.name_of(field)] = own
        if field.optional or isinstance(own, BytesField):
            types[columns.lengths_of(field)] = IntField()
        if keeps_files and field == records.image:
            types[columns.files_of(field)] = BytesField()

    def samples() -> Iterator[list[Any]]:
        for record, decode in zip(records, as_pixels, strict=True):
            sample = []
            for field in records.fields:
                value = record[field.name]
                if field == records.image:
                    sample.append(picture(value) if decode else value or _NO_IMAGE)
                else:
                    sample.append(_stored(field, value))
                if columns.lengths_of(field) in types:
                    sample.append(columns.ABSENT if value is None else _size(value))
                if columns.files_of(field) in types:
                    sample.append(_stored(field, value if decode else None))
            yield sample

    page = max(least, 1 << (largest - 1).bit_length())
    _fill(DatasetWriter(str(folder / columns.FILE), types, page, 1), len(records), samples())


def _fill(writer: Any, count: int, samples: Iterator[list[Any]]) -> None:
    """In this process: the writer waits for ever for a worker that fails, as on a full disk."""
    writer.num_samples = count
    writer.prepare()
    writer.metadata_sm.close()
    writer.metadata_sm.unlink()
    table = np.zeros(count, writer.metadata_type)
    writer.metadata_sm = SimpleNamespace(buf=table.view(np.uint8))
    allocator = MemoryAllocator(writer.fname, writer.data_region_start, writer.page_size)
    with allocator:
        for index, sample in enumerate(samples):
            handle_sample(sample, index, table.dtype.names, table, allocator, writer.fields)
    writer.finalize(allocator.allocations)


def _bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return value.tobytes() if isinstance(value, np.ndarray | np.generic) else value or b""


def _size(value: Any) -> int:
    return 8 if isinstance(value, int | float) else len(_bytes(value))


def _stored(field: Field, value: Any) -> Any:
    if field.kind in ("int", "float"):
        return 0 if value is None else value
    return np.frombuffer(_bytes(value) or b"\0", np.uint8)


def _image_type() -> Any:
    """FFCV's own would encode a JPEG anew. A subclass would need our code to be read."""
    own = RGBImageField("raw")
    encode_pixels = own.encode

    def encode(entry: Any, image: Any, allocate: Any) -> None:
        if isinstance(image, np.ndarray):
            encode_pixels(entry, image, allocate)
            return
        entry["mode"] = columns.JPEG
        entry["width"], entry["height"] = Image.open(io.BytesIO(image)).size
        entry["data_ptr"], memory = allocate(len(image))
        memory[:] = np.frombuffer(image, np.uint8)

    own.encode = encode
    return own


def _survey(records: Records) -> tuple[list[int], list[int]]:
    """Each record's size in a page, and that of its image's file if it is stored as pixels."""
    found: list[tuple[int, int]] = []
    source, threads = iter(records), len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(threads) as pool:
        spread: Any = pool.map if records.image else map
        while some := list(islice(source, 16 * threads)):
            found += spread(partial(_look_at, records.image), some)
    return [size for size, _ in found], [file for _, file in found]


def _look_at(image: Field | None, record: dict[str, Any]) -> tuple[int, int]:
    size = sum(max(_size(value), _NO_IMAGE.size) for value in record.values())
    if image is None or not (data := record[image.name]):
        return size, 0
    pixels = picture(data)
    if max(pixels.shape) > _LONGEST_SIDE:
        raise Unsupported(f"FFCV holds no image with a side of over {_LONGEST_SIDE:,} pixels")
    return (size, 0) if _decodes_to(data, pixels) else (size - len(data) + pixels.size, len(data))


def _decodes_to(data: bytes, pixels: NDArray[np.uint8]) -> bool:
    """FFCV ignores EXIF, and its decoder's errors too, so only the picture can tell."""
    height, width, _ = pixels.shape
    if data[:2] != b"\xff\xd8" or Image.open(io.BytesIO(data)).size != (width, height):
        return False
    decoded = pixels ^ 0x80  # what the decoder leaves untouched is far off
    imdecode(np.frombuffer(data, np.uint8), decoded, height, width, height, width)
    errors = np.subtract(decoded, pixels, dtype=np.float32).reshape(height, -1)
    rows = np.einsum("ij,ij->i", errors, errors) / (3 * width * 255**2)
    return bool(
        rows.mean() <= 0.1 ** (_LEAST_DB / 10) and rows.max() <= 0.1 ** (_LEAST_DB_OF_A_ROW / 10)
    )

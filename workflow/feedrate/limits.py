"""The largest input that we take. Each limit is tested before the memory for it is asked for."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from feedrate import console
from feedrate.errors import BadSample, FeedrateError, quoted

SAMPLE_BYTES = 2_000_000_000  # stored, or once it is decompressed. One read() gives no more.
PIXELS = 500_000_000
DOCUMENT_BYTES = 8_000_000_000  # a file that is parsed in one piece, such as COCO's JSON
TABLE_TEXT = 1_000_000_000  # characters in one row group of the table, which is held in memory
NESTING = 100  # levels of folders, groups or dicts
FIELDS = 4096

PAST_THE_PIXELS = f"past the limit of {PIXELS:,} pixels"
TOO_DEEP = f"nested past the limit of {NESTING} levels"


def check_sample(size: int) -> None:
    if size > SAMPLE_BYTES:
        raise BadSample(
            f"{console.size(size)}, past the limit of {console.size(SAMPLE_BYTES)} for a sample"
        )


def too_many_pixels(width: int, height: int) -> str | None:
    return f"{width:,} × {height:,}, {PAST_THE_PIXELS}" if width * height > PIXELS else None


def let_pillow_open_them() -> None:
    """Pillow's own limit is lower, and is the same for the whole process."""
    from PIL import Image

    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, PIXELS)


def check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(NESTING + 1):
        inner = (v.values() if isinstance(v, dict) else v for v in level)
        with suppress(TypeError):  # the outermost may be a number
            if level := [v for values in inner for v in values if isinstance(v, dict | list)]:
                continue
        return
    raise BadSample(TOO_DEEP)


def load_json(path: Path) -> Any:
    """A user's file. Given bytes, `json` tells UTF-8 from UTF-16, and drops a BOM."""
    if (size := path.stat().st_size) > DOCUMENT_BYTES:
        raise FeedrateError(
            f"{quoted(path)} has {console.size(size)}, past the limit of "
            f"{console.size(DOCUMENT_BYTES)} for a JSON file. Split it."
        )
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise FeedrateError(f"{quoted(path)} is {TOO_DEEP}.") from None
    except ValueError as error:
        raise FeedrateError(f"{quoted(path)} is not valid JSON: {error}.") from None

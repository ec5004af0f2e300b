"""Small datasets in the layouts that people publish, and ways to read them as a user does."""

import io
import re
import shlex
import wave
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from feedrate import config
from feedrate.errors import FeedrateError
from feedrate.pipeline.invocation import typed_paths
from feedrate.sources.questions import asking_about
from making import encoded, records, take, write_files

SIZE = WIDTH, HEIGHT = 60, 40
OBJECT = (12, 8, 24, 16)  # x, y, width and height


def photo(seed, kind="JPEG", size=SIZE):
    """Noise with a white object in it."""
    pixels = np.random.default_rng(seed).integers(0, 120, (*size[::-1], 3), np.uint8)
    x, y, w, h = OBJECT
    pixels[y : y + h, x : x + w] = 255
    return encoded(Image.fromarray(pixels), kind, **({"quality": 95} if kind == "JPEG" else {}))


def mask(value, mode="L", size=SIZE, kind="PNG"):
    """`value` on the object, and 0 around it."""
    x, y, w, h = OBJECT
    image = Image.new(mode, size)
    image.paste(value, (x, y, x + w, y + h))
    if mode == "P":
        image.putpalette([(n * 89) % 256 for n in range(768)])
    return encoded(image, kind)


def sound(seed, length=3000):
    file, values = io.BytesIO(), np.sin(np.arange(length) * (0.05 + seed / 100)) * 9000
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(values.astype("<i2").tobytes())
    return file.getvalue()


def voc_xml(*names, size=SIZE):
    x, y, w, h = OBJECT
    box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
    part = "<part><name>head</name><bndbox><xmin>0</xmin></bndbox></part>"
    objects = (f"<object><name>{n}</name>{part}<bndbox>{box}</bndbox></object>" for n in names)
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>{sides}{''.join(objects)}</annotation>"


YOLO_BOX = "0.4 0.4 0.4 0.4"  # OBJECT
YOLO_POLYGON = "0.2 0.4 0.4 0.2 0.6 0.4 0.4 0.6"


def fill(root, files, count=4):
    """A path with # stands for `count` files. A content may be a function of their number."""
    written = {}
    for seed, (pattern, content) in enumerate(files.items()):
        for n in range(count if "#" in pattern else 1):
            data = content(n) if callable(content) else content
            if content in (photo, sound):
                data = content(100 * seed + n)
            written[pattern.replace("#", str(n))] = data.encode() if isinstance(data, str) else data
    return write_files(root, written)


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


class Read:
    """A scanned source."""

    def __init__(self, path, out, **options):
        self.table, self.reading, self.result = take(path, out, **options)
        self.records, self.classes = records(self.table), self.table.schema.classes
        self.splits = dict(Counter(record["split"] for record in self.records.values()))
        self.fields = {field.name for field in self.table.schema.fields}
        self.notes = " ".join(self.result.notes)

    def column(self, name):
        return {key: record.get(name) for key, record in sorted(self.records.items())}

    def class_names(self):
        return {k: None if n is None else self.classes[n] for k, n in self.column("label").items()}


def pasted(text):
    """By its meaning: each option in a question, as the command line would deliver it."""
    answers = re.findall(r"(?m)^  (.*):\n    (.*)$", text)
    return {meaning: shlex.split(typed)[0] for meaning, typed in answers}


def read_as(typed, out):
    source = config.parse(typed_paths([], [typed])).source
    with asking_about(source.path, source.kind, source.options):
        return Read(source.path, out, kind=source.kind, **source.options)


def asked(path, out, match):
    """Gives what each answer to the source's question reads, by the answer's meaning."""
    with pytest.raises(FeedrateError, match=match) as raised, asking_about(path, "auto", {}):
        take(path, out)
    answers = pasted(str(raised.value))
    assert answers
    return {meaning: read_as(typed, out) for meaning, typed in answers.items()}


def answer(answers, words):
    (found,) = (read for meaning, read in answers.items() if words in meaning)
    return found

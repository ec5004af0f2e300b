"""Random schemas with their records, and a way to compare values exactly."""

import struct

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from making import MAGIC

DTYPES = st.sampled_from(["u1", "<i8", ">i2", "<f2", ">f8", "?", "<c8"])
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
BYTES = st.lists(st.sampled_from([MAGIC, b"\0", b"abc", bytes(600)]) | st.binary(), max_size=4)
NAMES = ["image", "label", "a/b.c", "A", "a", "深さ", "cls", "empty", "x" * 120, "__key__", "c"]


@st.composite
def datasets(draw):
    fields, values = [], {}
    for name in draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=5, unique=True)):
        kind = draw(st.sampled_from(["bytes", "array", "fixed", "int", "float", "text"]))
        if kind == "fixed":
            dtype, shape = draw(DTYPES), draw(SHAPES)
            fields.append(Field(name, "array", dtype=dtype, shape=shape))
            values[name] = arrays.arrays(dtype, shape)
            continue
        fields.append(Field(name, kind))
        values[name] = {
            "bytes": BYTES.map(b"".join),
            "array": arrays.arrays(DTYPES, SHAPES).map(lambda array: array.T),
            "int": st.integers(-(2**63), 2**63 - 1),
            "float": st.floats(),
            "text": st.text(),
        }[kind]
    record = st.tuples(
        st.fixed_dictionaries(values) | st.fixed_dictionaries({}, optional=values),
        st.sampled_from(["train", "Odd split/1"]),
        st.sampled_from([None, "g1", "g2"]),
    )
    drawn = draw(st.lists(record, min_size=1, max_size=12))
    return Schema(tuple(fields)), [Incoming(f"r{n}", *parts) for n, parts in enumerate(drawn)]


def comparable(value):
    if isinstance(value, np.ndarray):
        little = value.astype(value.dtype.newbyteorder("<"))
        return little.dtype.name, little.shape, little.tobytes()
    if isinstance(value, float):
        return "nan" if value != value else struct.pack("d", value)
    return type(value), value

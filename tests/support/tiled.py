"""Tiled copies of arrays, and the slices that their windows must be."""

import numpy as np

import feedrate
from making import convert, take


def values(*shape, dtype="i4", seed=0):
    return np.random.default_rng(seed).integers(1, 100, shape).astype(dtype)


def copy_of(source, out, format="existing", options=None, **reading):
    table = take(source, out, **reading)[0]
    return convert(table, format, out, **({"options": options} if options else {}))


def windows(folder, batch_size=7, **arguments):
    """Of one epoch: each window's origin, with its fields."""
    loader = feedrate.Loader(folder, batch_size, **arguments)
    found = [
        {name: np.asarray(column[n]) for name, column in batch.items()}
        for batch in loader
        for n in range(len(batch["index"]))
    ]
    by_origin = {tuple(own["origin"].tolist()): own for own in found}
    assert len(by_origin) == len(found)
    return by_origin


def assert_slices(found, name, arrays, axes, lengths):
    """`arrays` has one for each group, and `axes` the number of each of the window's."""
    assert found
    for (group, *starts), window in found.items():
        region = [slice(None)] * arrays[group].ndim
        for axis, start, length in zip(axes, starts, lengths, strict=True):
            region[axis] = slice(start, start + length)
        np.testing.assert_array_equal(window[name], arrays[group][tuple(region)])

"""A Zarr store as xarray writes it: hourly fields of two variables, one of them packed."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr

_HOURS, _LATITUDES, _LONGITUDES, _A_CHUNK = 480, 46, 90, 24


def make(folder: Path) -> int:
    group = zarr.create_group(folder)
    axes = {
        "time": np.arange(_HOURS),
        "lat": np.linspace(-90, 90, _LATITUDES),
        "lon": np.linspace(0, 356, _LONGITUDES),
    }
    for name, values in axes.items():
        units: Any = {"units": "hours since 2020-01-01"} if name == "time" else {}
        group.create_array(name, data=values, dimension_names=[name], attributes=units)
    hours, lat, lon = np.meshgrid(*axes.values(), indexing="ij")
    warmth = 30 * np.cos(np.radians(lat)) + 5 * np.sin(np.radians(lon + 15 * hours))
    wind = 8 * np.sin(np.radians(2 * lat + lon - 3 * hours))
    fields: dict[str, Any] = {
        "t2m": (
            (100 * warmth).astype("i2"),
            {"scale_factor": 0.01, "add_offset": 260, "units": "K"},
        ),
        "u10": (wind.astype("f4"), {"units": "m s-1"}),
    }
    for name, (values, attributes) in fields.items():
        chunks = (_A_CHUNK, _LATITUDES, _LONGITUDES)
        group.create_array(
            name, data=values, chunks=chunks, dimension_names=axes, attributes=attributes
        )
    return len(axes) + len(fields) * _HOURS // _A_CHUNK

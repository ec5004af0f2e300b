"""How the views of a transform are kept in an unfinished batch, and joined in the finished one."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feedrate.workloads.assembly import Assembly

# NumPy has no bfloat16, so its bits are kept as this type, and its name says so.
BFLOAT_BITS, _BFLOAT_MARK, _VIEW_MARK = np.int16, "\0bfloat16", "\0view "


class ViewList(list[Any]):
    """A field of a batch with an item for each view, and not for each sample."""


def output_name(field: str, view: int | None, dtype: Any = None) -> str:
    """`view` is None where the transform has only one, and gives no list."""
    name = field if view is None else f"{field}{_VIEW_MARK}{view}"
    return name + _BFLOAT_MARK if str(dtype).endswith("bfloat16") else name


def stacked_rows(
    out: Assembly, name: str, shape: tuple[int, ...], dtype: DTypeLike
) -> NDArray[Any]:
    rows = out.rows(name, shape, dtype)
    if (rows.shape[1:], rows.dtype) != (shape, dtype):
        field = name.partition("\0")[0]
        raise ValueError(
            f"its {field} is {np.dtype(dtype)} {list(shape)}, and another in its batch is "
            f"{rows.dtype} {list(rows.shape[1:])}, so they cannot be stacked. End the transform "
            "with a crop or a resize to one size"
        )
    return rows


def joined_views(batch: dict[str, Any]) -> dict[str, Any]:
    import torch

    joined: dict[str, Any] = {}
    views: dict[str, dict[int, Any]] = {}
    for name, value in batch.items():
        if name.endswith(_BFLOAT_MARK):
            name, value = name.removesuffix(_BFLOAT_MARK), value.view(torch.bfloat16)
        field, _, view = name.partition(_VIEW_MARK)
        if view:
            views.setdefault(field, {})[int(view)] = value
        else:
            joined[field] = value
    return joined | {field: ViewList(map(own.get, sorted(own))) for field, own in views.items()}

"""Crops and resizes pictures of many sizes in one launch. It filters as native/resize.h does.

torch's `interpolate` takes one picture at a time, which would fight the training loop for the GIL.
"""

import torch
import triton
import triton.language as tl

_PIXELS = 256  # of the output, for each program


def crop_and_resize(jobs: torch.Tensor, batch: torch.Tensor) -> None:
    """`batch` has its channels last in memory. `_kernel` begins by reading a row of `jobs`."""
    side = batch.shape[-1]
    _launch[len(jobs), triton.cdiv(side * side, _PIXELS)](
        jobs, jobs.stride(0), batch, side, _PIXELS
    )


def _kernel(
    jobs: tl.tensor, columns: tl.tensor, batch: tl.tensor, SIDE: tl.constexpr, PIXELS: tl.constexpr
) -> None:
    job = jobs + tl.program_id(0) * columns
    position, picture = tl.load(job), tl.load(job + 1).to(tl.pointer_type(tl.uint8))
    plane, line, next_pixel = tl.load(job + 2), tl.load(job + 3), tl.load(job + 4)
    corner = picture + tl.load(job + 5) * next_pixel + tl.load(job + 6) * line
    width, height = tl.load(job + 7).to(tl.int32), tl.load(job + 8).to(tl.int32)
    reverse_columns, reverse_rows, swap = tl.load(job + 9), tl.load(job + 10), tl.load(job + 11)

    # Past the end, the last pixel is made again.
    pixel = tl.minimum(tl.program_id(1) * PIXELS + tl.arange(0, PIXELS), SIDE * SIDE - 1)
    column = tl.where(swap != 0, pixel // SIDE, pixel % SIDE)
    row = tl.where(swap != 0, pixel % SIDE, pixel // SIDE)
    step_x, step_y = width.to(tl.float32) / SIDE, height.to(tl.float32) / SIDE
    centre_x = (tl.where(reverse_columns != 0, SIDE - 1 - column, column) + 0.5) * step_x
    centre_y = (tl.where(reverse_rows != 0, SIDE - 1 - row, row) + 0.5) * step_y
    reach_x, reach_y = tl.maximum(step_x, 1.0), tl.maximum(step_y, 1.0)
    first_x = tl.maximum(centre_x - reach_x + 0.5, 0.0).to(tl.int32)
    first_y = tl.maximum(centre_y - reach_y + 0.5, 0.0).to(tl.int32)

    total = tl.zeros([PIXELS], tl.float32)
    red, green, blue = total, total, total
    for down in range((2 * reach_y).to(tl.int32) + 1):
        y = first_y + down
        weight_y = tl.where(y < height, tl.maximum(reach_y - tl.abs(y + 0.5 - centre_y), 0.0), 0.0)
        for across in range((2 * reach_x).to(tl.int32) + 1):
            x = first_x + across
            weight = tl.where(x < width, tl.maximum(reach_x - tl.abs(x + 0.5 - centre_x), 0.0), 0.0)
            weight *= weight_y
            source = corner + y * line + x * next_pixel
            red += weight * tl.load(source, weight > 0, 0).to(tl.float32)
            green += weight * tl.load(source + plane, weight > 0, 0).to(tl.float32)
            blue += weight * tl.load(source + 2 * plane, weight > 0, 0).to(tl.float32)
            total += weight
    target = batch + (position * SIDE * SIDE + pixel) * 3
    tl.store(target, (red / total + 0.5).to(tl.uint8))
    tl.store(target + 1, (green / total + 0.5).to(tl.uint8))
    tl.store(target + 2, (blue / total + 0.5).to(tl.uint8))


_launch = triton.jit(_kernel)

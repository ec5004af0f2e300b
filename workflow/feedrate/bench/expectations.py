"""What `train` and `eval` should have made of a sample, with its moves worked out anew."""

from typing import Any

import numpy as np
import torch

from feedrate.bench import batches, pixels, waves
from feedrate.bench.isolation import Wrong
from feedrate.errors import Unsupported, quoted
from feedrate.formats.plugged_records import is_pixels
from feedrate.loaders.contract import CHOSEN, RESIZING, STORED, Batch, Task
from feedrate.records.fields import Field
from feedrate.workloads import modalities
from feedrate.workloads.clips import Choice, Clips
from feedrate.workloads.crops import BILINEAR, SIZE, Crop, centre_crop
from feedrate.workloads.opening import upright
from feedrate.workloads.pictures import Pictures
from feedrate.workloads.sound import Sound, decode
from feedrate.workloads.subjects import BOXES, COLOUR, FLOW


def _plain(field: Field, data: Any) -> Any:
    if isinstance(data, list):
        return [_plain(field, frame) for frame in data]
    if isinstance(data, np.ndarray):
        return data if field.shape is None else data.reshape(field.shape)
    return None if data is None else field.from_bytes(data)


def _same(made: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        return len(made) == len(expected) and all(map(_same, made, expected))
    if not isinstance(expected, np.ndarray):
        return made == expected
    made = np.asarray(made)
    return made.dtype == expected.dtype and np.array_equal(made, expected, equal_nan=True)


class Expectations:
    def __init__(self, task: Task) -> None:
        self._work, self._augments = task.work(), task.workload == "train"

    def check_form(self, batch: Batch, count: int) -> None:
        step = self._work.step
        if any(len(output) != count for output in batches.outputs(batch)):
            raise Wrong("a batch's outputs do not each have one item for each sample")
        if isinstance(step, Pictures | Sound) and not step.fields[0].optional:
            dtype, shape = torch.uint8, [3, SIZE, SIZE]
            if isinstance(step, Sound):
                dtype, shape = torch.float32, [step.length]
            made = batch[step.fields[0].name]
            found = (getattr(made, "dtype", None), tuple(getattr(made, "shape", ())))
            if found != (dtype, (count, *shape)):
                form = f"{str(dtype).removeprefix('torch.')} [N, {', '.join(map(str, shape))}]"
                raise Wrong(f"a batch is not {form}, but {found}")

    def compare(self, batch: Batch, position: int, name: str) -> tuple[float | None, bool]:
        """Raise `Wrong`; or give its pictures' likeness in dB, and if their colours are plain."""
        work, step, name = self._work, self._work.step, quoted(name)
        stored = dict(zip(work.fields, batch[STORED][position], strict=True))
        choice = batch[CHOSEN][position]

        def made(output: str) -> Any:
            return batch[output][position]

        for field in (work.fields[place] for place in work.passed_on):
            if not _same(made(field.name), _plain(field, stored[field])):
                raise Wrong(f"the {field.name} of {name} is not what is stored")
        if isinstance(step, Clips):
            return self._clip(step, stored, choice, made, name), True
        if not isinstance(step, Pictures | Sound):
            return None, True
        if ((data := stored[step.fields[0]]) is None) != (made(step.fields[0].name) is None):
            raise Wrong(f"the {step.fields[0].name} of {name} is absent on one side only")
        if data is None:
            return None, True
        first = made(step.fields[0].name).numpy()
        if isinstance(step, Sound):
            self._sound(first, data, step.rate, choice, name)
            return None, True
        whole, plain = (data, True) if is_pixels(data) else upright(data)
        if not self._augments and choice != centre_crop(*whole.shape[1::-1]):
            raise Wrong(f"the crop of {name} is not its centre")
        if objects := {field.name: _plain(field, stored[field]) for field in step.fields[1:]}:
            _check_boxes(objects, choice, made, name)
        reference = pixels.reference(whole, choice, batch.get(RESIZING, BILINEAR))
        return pixels.likeness(first.transpose(1, 2, 0), reference), plain

    def _sound(self, made: Any, data: Any, rate: int, start: int, name: str) -> None:
        wave, stored_rate = decode(data)
        middle = max(len(wave) * rate // stored_rate - len(made), 0) // 2
        if not self._augments and abs(start - middle) > 1:
            raise Wrong(f"the piece of {name} is not its middle")
        if (db := waves.likeness(made, wave, stored_rate, rate, start)) >= waves.LEAST_DB:
            return
        folded = waves.likeness(made, wave, stored_rate, rate, start, aliased=True)
        if stored_rate > rate and folded >= max(waves.LEAST_DB / 2, db + 6):
            raise Unsupported(
                f"it lowers a rate without a filter, so high tones fold into the sound: {name} is "
                f"{db:.0f} dB from the reference. Store the audio at {rate:,} Hz to use it"
            )
        raise Wrong(
            f"the sound of {name} differs from the reference's: {db:.0f} dB, "
            f"under {waves.LEAST_DB:.0f}"
        )

    def _clip(
        self, step: Clips, stored: dict[Field, Any], choice: Choice, made: Any, name: str
    ) -> float | None:
        axes = (3,) * choice.flip_x + (2,) * choice.flip_y
        found = []

        def clip(frames: list[Any]) -> Any:
            return np.flip(np.stack(frames).transpose(3, 0, 1, 2), axes)

        for field, role in zip(step.fields, step.roles, strict=True):
            if role == COLOUR:
                frames = [np.asarray(modalities.colours(field, data)) for data in stored[field]]
                matrices = (jitter.matrix.astype(np.float32) for jitter in choice.jitters)
                twisted = [f @ m[:, :3].T + m[:, 3] for f, m in zip(frames, matrices, strict=True)]
                given, expected = made(field.name).numpy(), clip(twisted).clip(0, 255)
                if (given.dtype, given.shape) != (np.uint8, expected.shape):
                    raise Wrong(f"the {field.name} of {name} is not uint8 [C, D, H, W]")
                found.append(pixels.likeness(given, expected))
                continue
            decoded = [modalities.values(field, role, data) for data in stored[field]]
            for output in decoded[0]:
                expected = clip([frame[output] for frame in decoded])
                if role == FLOW and output == field.name:
                    signs = 1 - 2 * np.array([choice.flip_x, choice.flip_y], expected.dtype)
                    expected = expected * signs[:, None, None, None]
                if not _same(made(output), expected):
                    raise Wrong(f"the {output} of {name} is not exactly the stored one, flipped")
        return min(found, default=None)


def _check_boxes(objects: dict[str, Any], crop: Crop, made: Any, name: str) -> None:
    boxes, kept = [], []
    for number, (x, y, width, height) in enumerate(objects[BOXES].tolist()):
        xs = [min(max((edge - crop.x) / crop.width, 0), 1) for edge in (x, x + width)]
        ys = [min(max((edge - crop.y) / crop.height, 0), 1) for edge in (y, y + height)]
        xs = [1 - edge for edge in reversed(xs)] if crop.flip else xs
        box = (SIZE * np.array([xs[0], ys[0], xs[1], ys[1]])).astype(np.float32)
        if box[2] > box[0] and box[3] > box[1]:
            boxes.append(box)
            kept.append(number)
    given = made(BOXES).numpy()
    others = (_same(made(key), values[kept]) for key, values in objects.items() if key != BOXES)
    fits = given.shape == (len(boxes), 4) and np.allclose(
        given, np.reshape(boxes, (-1, 4)), atol=0.01
    )
    if not fits or not all(others):
        raise Wrong(f"the boxes of {name} did not move with its crop and flip")

"""Our decoder of pictures. The kernel takes the usual JPEGs, and Pillow all that it declines."""

from typing import Any

import numpy as np

from feedrate.media.orientation import Crop
from feedrate.stages import DECODING, RESIZING
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.decoder import Columns
from feedrate.workloads.ops import CentreCrop, Flip, RandomResizedCrop, choose_all
from feedrate.workloads.pictures import kernel
from feedrate.workloads.pictures.boxes import move_boxes
from feedrate.workloads.pictures.crops import crop_of
from feedrate.workloads.pictures.pillow import PillowPictures
from feedrate.workloads.sample_rng import SampleRng

KERNEL_OPS = (RandomResizedCrop, CentreCrop, Flip)  # it does them as it decodes


class NativePictures(PillowPictures):
    def decode_many(self, columns: Columns, first: int, rng: SampleRng, out: Assembly) -> list[Any]:
        if not all(type(op) in KERNEL_OPS for op in self.workload.ops) or not kernel.available():
            return super().decode_many(columns, first, rng, out)
        crops = self._with_kernel(Blobs.of(columns[0]), first, rng, out)
        if all(crops) and not self.objects:
            return crops
        for n, parts in enumerate(zip(*columns, strict=True)):
            if not (crop := crops[n]):
                crops[n] = self.decode_or_blame(parts, first + n, rng, out)
            elif self.objects:
                move_boxes(self.objects, parts[1:], crop, self.size, first + n, out)
        return crops

    def _with_kernel(
        self, files: Blobs, first: int, rng: SampleRng, out: Assembly
    ) -> list[Crop | None]:
        """Gives the crops of the files that it took."""
        name, ops = self.image.name, self.workload.ops
        crops = [
            crop_of(ops, choose_all(ops, rng.at(position), size)) if size[0] else kernel.NO_CROP
            for position, size in enumerate(kernel.upright_sizes(files), first)
        ]
        if self.image.optional:
            rows = np.empty((len(files), *self.shape), np.uint8)
        else:
            rows = out.rows(name, self.shape, np.uint8)[first : first + len(files)]
        with DECODING:
            plans, resizing_s = kernel.make_pictures(
                files, crops, self.workload.scaled_decoding, rows, postpone=out.postpone - first
            )
            RESIZING.took(resizing_s)
        states = plans["state"].tolist()
        if self.image.optional or first < out.postpone:
            for n, state in enumerate(states):
                if state == kernel.POSTPONED:
                    out.postponed.append((first + n, files[n], plans[n]))
                elif state == kernel.MADE and self.image.optional:
                    out.put(name, first + n, rows[n])
        return [crop if state else None for crop, state in zip(crops, states, strict=True)]

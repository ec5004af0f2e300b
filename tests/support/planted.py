"""A loader with a fault of your choice, for the benchmark to catch."""

import mmap
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from feedrate.adapters import ours
from feedrate.adapters.contract import Adapter
from feedrate.errors import Unsupported


class Faulty:
    queue, note, own_batches = 2, "", 0

    def __init__(self, sound, fault, detail, rank):
        self.sound, self.fault, self.detail, self.epoch = sound, fault, detail, 0
        self.rank = rank

    def view(self, index):
        file, offset, length = self.sound.dataset.spans["image"][index].tolist()
        with open(self.sound.dataset.files.path(file), "rb") as shard:
            mapped = mmap.mmap(shard.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(mapped)[offset : offset + length]

    def __iter__(self):
        fault, self.epoch = self.fault, self.epoch + 1
        if fault in ("same order", "same batches"):
            self.sound.set_epoch(0)
        batches = list(self.sound)
        if fault == "drop" or (fault == "drop later" and self.epoch > 1):
            batches[-1] = {key: value[1:] for key, value in batches[-1].items()}
        elif fault == "repeat":
            batches.append({key: value[:1] for key, value in batches[0].items()})
        elif fault == "labels":
            batches[0]["label"] = batches[0]["label"].roll(1)
        elif fault == "bytes":
            batches[0]["image"][0][-1] ^= 1
        elif fault == "same batches":
            random.Random(self.epoch).shuffle(batches)
        elif fault == "views":
            for batch in batches:
                batch["image"] = [self.view(index) for index in batch["index"].tolist()]
        elif fault == "no decoding":
            for batch in batches:
                batch["image"].zero_()
        elif fault == "blue for red":
            for batch in batches:
                batch["image"].copy_(batch["image"].flip(1))
        elif fault == "boxes stay":
            for batch in batches:
                batch["boxes"] = [boxes.flip(1) for boxes in batch["boxes"]]
        elif fault == "flow keeps its sign":
            for batch in batches:
                batch["flow_lcam_front"].abs_()
        elif fault == "depth loses bits":
            for batch in batches:
                batch["depth_lcam_front"].copy_(batch["depth_lcam_front"].half())
        elif fault == "late sound":
            for batch in batches:
                batch["audio"].copy_(batch["audio"].roll(1, 1))
        elif fault == "sound is NaN":
            for batch in batches:
                batch["audio"].fill_(float("nan"))
        elif fault == "arrays swap":
            for batch in batches:
                batch["cube"].copy_(batch["cube"].roll(1, 0))
        elif fault == "labels stay behind":
            for batch in batches:
                batch["label"] = batch["label"].cpu()
        elif fault == "hang":
            sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
            child = subprocess.Popen(sleeper, start_new_session=True)
            Path(self.detail).write_text(str(child.pid))
            time.sleep(600)
        elif fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        elif fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault in ("rank 1 raises", "rank 1 is killed") and self.rank == 1:
            if "killed" in fault:
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("planted")
        elif fault == "raise":
            raise RuntimeError("planted")
        for batch in batches:
            yield batch
            if fault == "reuse":
                batch["image"].copy_(batches[1]["image"][: len(batch["image"])])
        while fault == "endless":
            yield from batches


def choices(task):
    return {"fault": [None]}


def defaults(task):
    return {"fault": "same batches"}


@contextmanager
def feed(task):
    if (fault := task.settings["fault"]) == "unsupported":
        raise Unsupported("planted")
    if fault == "every rank is rank 0":
        task = replace(task, rank=0)
    with ours.feed(replace(task, settings={})) as sound:
        yield Faulty(sound.loader, fault, task.settings.get("detail"), task.rank)


ADAPTER = Adapter(feed=feed, choices=choices, defaults=defaults)

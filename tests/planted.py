"""A loader with a fault of your choice, for the benchmark to catch."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from feedrate.errors import Unsupported
from feedrate.loaders import ours


class Faulty:
    queue, note = 2, ""

    def __init__(self, sound, fault, detail):
        self.sound, self.fault, self.detail, self.epoch = sound, fault, detail, 0

    def __iter__(self):
        fault, self.epoch = self.fault, self.epoch + 1
        if fault == "same order":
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
        elif fault == "no decoding":
            for batch in batches:
                batch["image"].zero_()
        elif fault == "blue for red":
            for batch in batches:
                batch["image"].copy_(batch["image"].flip(1))
        elif fault == "hang":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path(self.detail).write_text(str(child.pid))
            time.sleep(600)
        elif fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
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


@contextmanager
def feed(task):
    if (fault := task.settings["fault"]) == "unsupported":
        raise Unsupported("planted")
    with ours.feed(replace(task, settings={})) as sound:
        yield Faulty(sound, fault, task.settings.get("detail"))

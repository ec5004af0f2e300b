"""Which functions of the loaders and workloads belong to which stage."""

from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

from PIL import Image, ImageFile
from torch.utils.data._utils import fetch

from feedrate import jpeg, usercode
from feedrate.bench import batches
from feedrate.formats.dataset import Dataset
from feedrate.formats.gathering import Gathering
from feedrate.loaders import dali, on_demand
from feedrate.loaders.collation import Collation
from feedrate.loaders.contract import Task
from feedrate.loaders.lots import Lot
from feedrate.loaders.passes import Pass
from feedrate.loaders.read_ahead import ReadAhead
from feedrate.profiling.stages import COLLATE, DECODE, FUNCTION, OTHER, READ, TRANSFER
from feedrate.profiling.stopwatch import Stopwatch
from feedrate.workloads import boxes, clips, crops, image, modalities, sound, turbo
from feedrate.workloads.clips import Clips
from feedrate.workloads.custom import Custom
from feedrate.workloads.jitter import UNCHANGED
from feedrate.workloads.pictures import Pictures


def _pillow(watch: Stopwatch) -> None:
    """It decodes when the pixels are first needed, which is inside the step after."""
    Image.init()
    kinds = [ImageFile.ImageFile]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if "load" in vars(kind):
            watch.mark(DECODE, kind, "load")


def _pictures(watch: Stopwatch) -> None:
    def make(*given: Any, untimed: Any = turbo.make) -> turbo.Made:
        watch.reassign("resize", (made := untimed(*given)).resizing_s)
        return made

    _pillow(watch)
    vars(turbo)["make"] = watch.timing(make, DECODE)
    watch.mark(OTHER, image, "with_pillow")
    watch.mark("crop", crops, "random_crop centre_crop")
    watch.mark("crop", Image.Image, "crop")
    watch.mark(DECODE, image, "open_image to_rgb")
    watch.mark(DECODE, jpeg, "read_header")
    watch.mark("resize", image, "_resized")
    watch.mark(lambda pixels, _: "flip" if pixels.strides[1] < 0 else COLLATE, image, "_put")
    watch.mark("boxes", boxes, "move")


def _clips(watch: Stopwatch) -> None:
    from feedrate.workloads import frames
    from feedrate.workloads.subjects import COLOUR

    def placing(choice: frames.Choice, jittered: bool = False) -> str:
        return "jitter" if jittered else "flip" if choice.flip_x or choice.flip_y else COLLATE

    def put(*given: Any, untimed: Any = frames.put) -> float | None:
        role, choice, spent_s = given[1], given[3], untimed(*given, timed=True)
        jittered = role == COLOUR and choice.jitters[0] != UNCHANGED
        watch.reassign(placing(choice, jittered), spent_s or 0)
        return spent_s

    _pillow(watch)
    vars(frames)["put"] = watch.timing(put, DECODE)
    watch.mark(DECODE, modalities, "colours values")
    watch.mark(lambda *given: DECODE if given[-1] == UNCHANGED else "jitter", Clips, "_colours")
    watch.mark(lambda *given: placing(given[1], given[-1] != UNCHANGED), frames, "paint")
    watch.mark(lambda *given: placing(given[1]), clips, "_flip")


def _sound(watch: Stopwatch) -> None:
    import soxr

    watch.mark("cut", sound.Sound, "__call__")
    watch.mark(DECODE, sound, "decode decode_plain")
    watch.mark("resample", soxr, "resample")


def _function(watch: Stopwatch) -> None:
    load = usercode.load
    usercode.load = lambda text: watch.timing(load(text), FUNCTION)


def _loaders(watch: Stopwatch) -> None:
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        watch.mark(READ, fetcher, "fetch")
    watch.mark(READ, Collation, "gather")
    watch.mark(COLLATE, Collation, "__call__")
    watch.mark(TRANSFER, Collation, "unpack")
    watch.mark(TRANSFER, ForkingPickler, "dumps loads")
    watch.mark(TRANSFER, Connection, "send_bytes recv_bytes", waits=True)

    watch.mark(READ, Pass, "_read")
    watch.mark(READ, ReadAhead, "readers")
    watch.mark(READ, Gathering, "views copy joined")
    watch.mark(READ, Dataset, "read_span fetch_into", waits=True)
    watch.mark(COLLATE, Pass, "_begin _fill _decode")
    watch.mark(COLLATE, Lot, "batch")

    watch.mark(COLLATE, dali._Feed, "_batch")
    watch.mark(TRANSFER, batches, "touch")


def _requests(watch: Stopwatch) -> None:
    """All that happens between the request and its batch is reading."""
    requests: Any = on_demand.Requests
    each, advance = requests.__iter__, watch.timing(next, READ)

    def timed(self: Any) -> Any:
        stream = each(self)
        return iter(lambda: advance(stream, None), None)

    requests.__iter__ = timed


def stopwatch(task: Task) -> Stopwatch:
    watch = Stopwatch()
    _loaders(watch)
    _requests(watch)
    if task.workload != "raw" and (step := task.work().step):
        marks = {Pictures: _pictures, Clips: _clips, sound.Sound: _sound, Custom: _function}
        marks[type(step)](watch)
    return watch

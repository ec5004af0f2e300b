"""All that the torch and DALI loaders know of a cell. `loader.py` prints it as code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from feedrate.adapters.files import LocalFiles, S3Files
from feedrate.dataset.manifest import Manifest
from feedrate.records.fields import Field
from feedrate.records.windows import ReadOptions, as_sampled
from feedrate.workloads.recipes import common_fields, input_of, workload_for
from feedrate.workloads.spec import Input, Workload


@dataclass(frozen=True)
class Spec:
    path: str  # of the dataset
    split: str
    batch_size: int
    seed: int
    settings: dict[str, Any]
    shuffle: bool
    workload: Workload
    reader: Any = None  # from a `Split`, the reader of its format
    decoder: Any = None  # from the workload, a `Decoder`; for DALI, a `Graph`
    windows: dict[str, Any] | None = None  # of tiled arrays: the arguments of a `WindowGrid`
    split_class: Any = None  # unless it is `Split`
    files: type[LocalFiles] = LocalFiles
    labelled: bool = False
    scalars: tuple[Input, ...] = ()  # numbers and text, which come from the table
    connect: Callable[[str], None] | None = None  # points DALI's own readers at an S3 server
    device: Any = "cpu"
    shared_memory: bool = True  # else workers send their batches through pipes
    # For the benchmark:
    shards: int | None = None  # it reads only the first so many
    proof: bool = False  # with the outputs for the delivery check


def base_spec(
    manifest: Manifest,
    options: ReadOptions,
    workload: str,
    function: str,
    settings: dict[str, Any],
    subset: Sequence[int] = (),
    **fields: Any,
) -> Spec:
    """A cell's spec, to which an adapter adds the reader and the decoder.

    It takes only the manifest, as the data may be gone when a loader is exported.
    """
    schema, scaled = manifest.schema, settings.get("scaled_decoding", False)
    options = common_fields(schema, options, workload, bool(function))
    sampled = as_sampled(schema, options)
    chosen = options.choose([field.name for field in sampled.fields])
    scalars = (f for f in sampled.scalars if f.name in chosen and f is not schema.label)
    windows = {"window": options.window, "stride": options.stride, "subset": subset}
    return Spec(
        path=str(manifest.folder),
        settings=settings,
        workload=workload_for(schema, options, workload, function, scaled),
        windows=windows if schema.tiling else None,
        files=S3Files if manifest.remote else LocalFiles,
        labelled=bool(schema.label),
        scalars=tuple(map(input_of, scalars)),
        **fields,
    )


def fields_read(manifest: Manifest, spec: Spec) -> list[Field]:
    names = [field.name for field in spec.workload.inputs]
    return [field for field in manifest.schema.payloads if field.name in names]

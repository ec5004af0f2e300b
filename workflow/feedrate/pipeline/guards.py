"""Refusals that come before any work, so that a run never harms what it did not make."""

import os
import re
import subprocess
import sys
from collections.abc import Container, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

from feedrate.config import Settings
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.cassandra.writing import table_mark
from feedrate.pipeline.outdir import SKIPPED, TABLE, Outdir, dataset_folders
from feedrate.sources.copies import is_file
from feedrate.sources.listing import missing_source
from feedrate.storage import Location, S3Path
from feedrate.storage.cassandra_table import reach_keyspace, tables_in
from feedrate.storage.cassandra_url import CASSANDRA, CassandraUrl
from feedrate.usercode import file_of


def _inside(path: Any, folder: Any) -> bool:
    return isinstance(path, S3Path) == isinstance(folder, S3Path) and path.is_relative_to(folder)


def check_outside(source: Location, places: Mapping[str, Location]) -> None:
    # Snakemake keeps its own files in the working directory.
    for what, path in {**places, "the working directory": Path.cwd()}.items():
        if _inside(path, source):
            raise FeedrateError(
                f"{what}, {quoted(path)}, is inside the source {quoted(source)}, which is only "
                "ever read. Choose a folder outside it."
            )


def _on_s3(settings: Settings) -> dict[str, S3Path]:
    places = [
        ("source", settings.source.path),
        *(("storage", at) for at in settings.storage.values()),
    ]
    return {key: at for key, at in places if isinstance(at, S3Path)}


def server_of(settings: Settings) -> str | None:
    addresses = (path.server.configured for path in _on_s3(settings).values())
    return next(("Amazon's" if at.amazons else at.host for at in addresses), None)


def check_server(settings: Settings, given: Container[str], before: str | None) -> None:
    """The outdir remembers a bucket's name, and on another server that is someone else's."""
    for key, path in _on_s3(settings).items():
        if key not in given and before not in (None, now := server_of(settings)):
            raise FeedrateError(
                f"this outdir remembers {key} {quoted(path)} on the server {before}, but the AWS "
                f"settings now lead to {now}. Mend them, or give {key} again"
                + (", with all other keys." if key == "source" else ".")
            )


def check_keyspace(settings: Settings, formats: Container[str], outdir: Outdir) -> None:
    if CASSANDRA not in formats:
        return
    if not settings.cassandra:
        raise FeedrateError(
            "the format cassandra needs a keyspace: add cassandra=cassandra://host:port/keyspace."
        )
    reach_keyspace(settings.cassandra)
    if isinstance(source := settings.source.path, CassandraUrl):
        reach_keyspace(source)
        folder = settings.locations_of(CASSANDRA)[CASSANDRA] / CASSANDRA
        if tables_in(source)[source.table] == table_mark(outdir.owner(False).id, folder):
            raise FeedrateError(
                f"source {quoted(source)} is this outdir's own copy, which the run would replace. "
                "Choose another outdir."
            )


def check_source_exists(source: Location | CassandraUrl) -> None:
    """A wrong path should not have to wait in the queue. Only compute nodes may see a folder."""
    if isinstance(source, CassandraUrl):
        reach_keyspace(source)
    elif isinstance(source, S3Path):
        if next(source.objects(page=1), None) is None and not is_file(source):
            raise FeedrateError(f"source {quoted(source)} holds no objects. Check the prefix.")
    elif source.parent.is_dir() and not source.exists():
        raise missing_source(source)


def check_functions(settings: Settings) -> None:
    named = (*settings.user_code, settings.eval_function, *(settings.source.transforms or ()))
    for file in map(file_of, filter(None, named)):
        if not file.is_file():
            raise FeedrateError(f"{quoted(file)} does not exist.")


def check_cluster(settings: Settings, cluster: bool) -> None:
    if settings.nodes > 1 and not cluster:
        raise FeedrateError(
            f"nodes={settings.nodes} needs a cluster. Add --workflow-profile slurm, or set nodes=1."
        )
    # Snakemake puts these paths into the commands that it submits, and does not quote them well.
    for what, path in (("outdir", settings.outdir), ("the working directory", Path.cwd())):
        if cluster and (found := re.search(r"""[$`"'\\%\n]""", str(path))):
            raise FeedrateError(
                f"on a cluster, {what} may not have {quoted(found[0])} in its path: {quoted(path)}."
            )


def check_gpu() -> None:
    """Another process asks, so that this one stays free of torch. Under conda it may have none."""
    code = "import sys; sys.path.insert(0, sys.argv[1]); from feedrate.loader import gpu; "
    command = [sys.executable, "-P", "-c", f"{code}print(gpu.obstacle())"]
    reply = subprocess.run([*command, Path(__file__).parents[2]], capture_output=True, text=True)
    if reason := reply.stdout.strip():
        raise FeedrateError(f"device=cuda, but {reason}, or set device=cpu.")


def check_places(settings: Settings, outdir: Outdir) -> None:
    places: dict[str, Location] = {"outdir": outdir.path}
    places |= {f"storage {n}": p for n, p in settings.locations.items()}
    if {"{", "}"} & set(str(outdir.path)):
        raise FeedrateError(
            f"outdir {quoted(outdir.path)} has braces, which Snakemake takes for wildcards."
        )
    if isinstance(source := settings.source.path, Location):
        check_outside(source, places)
        locations = settings.locations.values()
        for folder in (
            *outdir.written_folders(locations),
            *dataset_folders(locations),
            outdir.path / TABLE,
            outdir.path / SKIPPED,
        ):
            if _inside(source, folder):
                raise FeedrateError(
                    f"source {quoted(source)} is inside {quoted(folder)}, where feedrate writes. "
                    "Choose another outdir or storage."
                )
    for what, path in places.items():
        if isinstance(path, S3Path):
            continue
        nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise FeedrateError(
                f"{what}: {quoted(nearest)} is not a folder that can be written to."
            )
    for (one, path), (other, other_path) in combinations(settings.locations.items(), 2):
        if path == other_path:
            raise FeedrateError(f"storages {one} and {other} are the same folder, {quoted(path)}.")
    outdir.refuse_foreign()

"""`feedrate inspect`: what a source or a converted dataset holds."""

import multiprocessing
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from feedrate import config
from feedrate.config.source import Source
from feedrate.console import counted
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.errors import FeedrateError, describe, quoted, some
from feedrate.pipeline import description, invocation
from feedrate.pipeline.outdir import Outdir
from feedrate.pipeline.replacement import identity_in
from feedrate.records.fields import LABEL
from feedrate.records.filenames import MANIFEST
from feedrate.sources.copies import is_file
from feedrate.sources.detection import detect
from feedrate.sources.inspection import (
    COPY,
    EXAMPLES,
    Inspection,
    described,
    inspect_source,
    needs_copy,
)
from feedrate.sources.listing import missing_source
from feedrate.sources.questions import asking_about
from feedrate.sources.registry import AUTO, KINDS
from feedrate.sources.splitting import split_order
from feedrate.storage import Location

_PATIENCE = 20  # seconds, for a source that cannot be sampled, such as one huge archive
_SHOWN = 8


def inspect(argument: str) -> Iterator[str]:
    """`argument` is what the key `source` takes."""
    typed = argument if Path(argument).exists() else argument.removeprefix("source=")
    given = (
        {"source": typed}
        if Path(typed).exists()
        else invocation.typed_paths([], [f"source={typed}"])
    )
    source = config.parse(given).source
    if not (path := source.path):
        raise FeedrateError("give the path of a source, or of a converted dataset.")
    if isinstance(path, Path) and not path.exists():
        raise missing_source(path)
    kind, notes = source.kind, list[str]()
    if kind == AUTO and isinstance(path, Location):
        with asking_about(path, kind, source.options):
            kind, notes = detect(path, source.options)
    yield f"{path}"
    if kind == "feedrate" and isinstance(path, Location):
        yield from _lines(_of_dataset(path.parent if is_file(path) else path))
        return
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory())) if needs_copy(path) else None
        found = _in_time(source, kind, scratch)
    found.notes[:0] = notes
    yield from _lines(found)


def _in_time(source: Source, kind: str, scratch: Path | None) -> Inspection:
    """In a process of its own, as a library's call cannot be interrupted."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def work() -> None:
        assert source.path
        try:
            with asking_about(source.path, source.kind, source.options):
                theirs.send(inspect_source(source.path, kind, source.options, scratch))
        except (FeedrateError, OSError) as error:
            message = describe(error)
            theirs.send(message.replace(f"{scratch}/{COPY}", str(source.path)))

    (process := context.Process(target=work)).start()
    theirs.close()
    try:
        if not ours.poll(_PATIENCE):
            why = f"nothing but its names, since its first records take over {_PATIENCE} s to read"
            return Inspection(kind, sampled=why)
        if isinstance(found := ours.recv(), str):
            raise FeedrateError(found)
        return found
    except EOFError:
        raise FeedrateError(
            f"reading source {quoted(source.path)} ended with no message."
        ) from None
    finally:
        process.kill()
        process.join()


def _of_dataset(folder: Location) -> Inspection:
    manifest = Manifest.load(folder)
    schema, classes = manifest.schema, manifest.schema.classes
    found = Inspection(
        "feedrate",
        f"the format {manifest.format}, in {counted(len(manifest.shards), 'shard')}",
        splits=Counter(manifest.splits),
        fields={field.name: description.describe_field(field) for field in schema.fields},
        classes=[*filter(None, classes)],
        notes=[_origin(manifest)],
        tiling=schema.tiling,
    )
    if manifest.plugged:
        return found
    split = manifest.find_split(None if "train" in manifest.splits else next(iter(manifest.splits)))
    dataset = Dataset(manifest, split)
    for index in range(0, len(dataset), max(1, len(dataset) // EXAMPLES))[:EXAMPLES]:
        record = dataset[index]
        values = {f.name: described(record[f.name])[1] for f in schema.fields if f.name in record}
        if schema.label and 0 <= record.get(LABEL, -1) < len(classes):
            values[LABEL] += f" ({quoted(classes[record[LABEL]])})"
        found.examples.append((record["name"], split, values))
    return found


def _origin(manifest: Manifest) -> str:
    """The outdir knows it, and by default holds the dataset."""
    above = manifest.folder.resolve().parents if isinstance(manifest.folder, Path) else ()
    outdirs = (Outdir(path) for path in (*above, Path("results").resolve()))
    made: Any = next(filter(None, (own.provenance(manifest.id) for own in outdirs)), None)
    if not made and (own := manifest.provenance).get("source"):
        kind = (
            KINDS[own["source"]["kind"]].description if own["source"]["kind"] in KINDS else "data"
        )
        how = ", ".join(f"{key}={own[key]}" for key in ("limit", "seed", "transforms") if own[key])
        return f"feedrate {own['feedrate']} made it from {kind}" + (
            f", with {how}." if how else "."
        )
    if not made:
        return f"Where it came from is kept in the outdir that made it, and not in {MANIFEST}."
    settings = {key: value for key, value in identity_in(made).items() if value is not None}
    source = (
        quoted(settings.pop("source")) if made["source"] else settings.pop("source") or "the demo"
    )
    kind = made.get("reading", {}).get("kind")
    read = f", read as {KINDS[kind].description}" if kind in KINDS else ""
    how = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"It was made from {source}{read}, with {how}."


def _lines(found: Inspection) -> Iterator[str]:
    if found.tiling:
        found.fields, found.examples = description.describe_arrays(found.tiling), []
        found.notes.append("The splits count tiles, from which windows of any shape are cut.")
    about = "about " if found.estimated else ""
    splits = sorted(found.splits.items(), key=lambda pair: split_order(pair[0]))
    fields = [f"{quoted(name)} ({what})" for name, what in found.fields.items()]
    more = f" and {len(fields) - 2 * _SHOWN} more" if len(fields) > 2 * _SHOWN else ""
    what = KINDS[found.kind].description if found.kind in KINDS else "a zip file"
    examples = (
        f"{quoted(name)} in {quoted(split)}: "
        + ", ".join(f"{quoted(key)[1:-1]} {value}" for key, value in [*values.items()][:_SHOWN])
        for name, split, values in found.examples
    )
    rows = {
        "kind": [f"{found.kind}: {found.found if found.found and not found.sampled else what}"],
        "sampled": [f"It is large, so this looked at {found.sampled}."] * bool(found.sampled),
        "splits": [", ".join(f"{quoted(name)} ({about}{count:,})" for name, count in splits)],
        "fields": [", ".join(fields[: 2 * _SHOWN]) + more],
        "classes": [
            f"{len(found.classes):,}: {some(found.classes, _SHOWN)}" if found.classes else "none"
        ],
        "examples": [*examples],
        "left out": found.left_out[:_SHOWN] or ["nothing"] * (found.kind != "feedrate"),
        "notes": found.notes,
    }
    for title, lines in rows.items():
        if found.splits or title in ("kind", "sampled", "left out" * bool(found.left_out), "notes"):
            yield from (f"  {title * (not n):9} {line}" for n, line in enumerate(lines))

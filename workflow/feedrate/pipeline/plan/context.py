"""What the plans of all stages share."""

import secrets
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from feedrate import machine
from feedrate.config import Settings
from feedrate.durable import read_json
from feedrate.formats import spec_of
from feedrate.pipeline.invocation import Invocation
from feedrate.pipeline.job_params import SHARD_KINDS, Receipt
from feedrate.pipeline.outdir import Outdir
from feedrate.plugins import environments
from feedrate.plugins.registry import plugins
from feedrate.sources.copies import is_zip
from feedrate.storage import S3Path
from feedrate.storage.cassandra_url import CASSANDRA

T = TypeVar("T")


def formats_for(settings: Settings, kind: str) -> tuple[str, ...]:
    """Unless the formats are named, a keyspace and some kinds of source add to the usual six."""
    adds_keyspace = settings.cassandra and "formats" not in settings.model_fields_set
    return (*_for_source(settings, kind), *([CASSANDRA] if adds_keyspace else []))


def _for_source(settings: Settings, kind: str) -> tuple[str, ...]:
    if "formats" not in settings.model_fields_set:
        is_here = not isinstance(path := settings.source.path, S3Path) and not is_zip(path)
        if settings.source.window:  # a file for each tile is what Zarr has
            copies = (name for name in settings.formats if not spec_of(name).file_per_payload)
            return (*copies, *(["existing"] if is_here and kind != "feedrate" else []))
        if kind == "arrays":
            return (*settings.formats, "memmap")
        if kind in (*SHARD_KINDS, CASSANDRA) and is_here:
            return (*settings.formats, "existing")
    return settings.formats


class Context:
    """`decided` holds what an earlier parse of the Snakefile found. This one adds to it."""

    def __init__(
        self, settings: Settings, invocation: Invocation, kind: str, decided: dict[str, Any]
    ) -> None:
        self.settings, self.invocation, self.decided = settings, invocation, decided
        self.outdir = Outdir(settings.outdir)
        self.cluster, self.cores = invocation.cluster, machine.cores()
        self.kind = self.decide("kind", lambda: kind)
        self.formats = formats_for(settings, self.kind)
        self.converted = invocation.formats(self.formats)
        self.benchmarked = invocation.formats(self.formats, benchmarked=True)

    def decide(self, key: str, compute: Callable[[], T]) -> T:
        """For all that depends on chance, on this machine, or on the files as they are now."""
        if key not in self.decided:
            self.decided[key] = compute()
        return self.decided[key]

    def values(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self.settings, key) for key in keys}

    def plugin_states(self, names: Iterable[str]) -> list[Any]:
        found = filter(None, map(plugins().get, names))
        return [self.decide(f"plugin {p.name}", partial(environments.state, p)) for p in found]

    def output(self, name: str) -> str:
        return str(self.outdir.path / name)

    def receipt(self, step: str, token: str, stage: str = "done") -> str:
        return str(self.outdir.receipts(step) / f"{token}.{stage}.json")

    def reuse_or_new(self, step: str, key: str, is_valid: Callable[[Path, Receipt], bool]) -> str:
        """The step's valid receipt for this key, or else one with a new token."""

        def find_token() -> str:
            for path in self.outdir.receipts(step).glob(f"{key}-*.done.json"):
                if (receipt := read_json(path)) is not None and is_valid(path, receipt):
                    return path.name.partition(".")[0]
            return f"{key}-{secrets.token_hex(4)}"

        return self.receipt(step, self.decide(step, find_token))

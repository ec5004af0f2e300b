"""Decides what a conversion writes: a dataset from nothing, or an update of a finished one."""

import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from feedrate.dataset import claim, shard_receipts, switch
from feedrate.dataset.manifest import IDS_ARE_ROWS, Manifest
from feedrate.dataset.update_plan import changed_share, plan_update
from feedrate.durable import damage_of, fingerprint, read_json, write_json
from feedrate.errors import FeedrateError, StorageError, Unsupported, quoted
from feedrate.formats import spec_for, spec_of
from feedrate.formats.spec import Kept, WritePlan
from feedrate.formats.variants import DEFAULTS, Options
from feedrate.records.filenames import CLAIM, STAGED, TABLE
from feedrate.records.shards import Shard, plan_shards
from feedrate.records.table import Table
from feedrate.storage import Location, sizes
from feedrate.storage.cassandra_table import DATABASE

PLAN, _RECEIPTS = "plan.json", "shards"
FINISHED = "finished.json"  # the manifest of the last version that went live
BASIS = "basis.json"  # among a version's receipts: see `Conversion._basis`
SMALL_CHANGE = 0.1  # of the records, over all updates since a copy was written


@dataclass(frozen=True)
class Request:
    """One copy, as the user asked for it."""

    format: str
    folder: Location
    shard_size: int | None = None
    options: Options = DEFAULTS
    owner: claim.Owner = claim.UNSHARED
    provenance: dict[str, Any] = field(default_factory=dict)
    updates: bool = False  # a finished dataset in the folder is an earlier state of the same source

    @property
    def storing(self) -> dict[str, Any]:
        given = {"shard_size": self.shard_size, **asdict(self.options)}
        return {key: value for key, value in given.items() if value is not None}


def _versioned_receipts(work: Path, dataset_id: str) -> Path:
    return work / f"{_RECEIPTS}-{dataset_id}"


def _planned_id(work: Path) -> str | None:
    return (read_json(work / PLAN) or {}).get("id")


def receipts_folder(work: Path, dataset_id: str) -> Path:
    """While an update is written, two versions have receipts."""
    own = _versioned_receipts(work, dataset_id)
    return own if own.exists() else work / _RECEIPTS


def _drop_receipts(work: Path, *but: Path) -> None:
    for folder in {*work.glob(f"{_RECEIPTS}*")} - {*but}:
        shutil.rmtree(folder)


def _live_version(request: Request) -> Manifest | None:
    """The finished dataset, if it can be updated: it is ours, and stored as is asked now."""
    spec = spec_of(request.format)
    if not request.updates or spec.plugin or spec.users_shards:
        return None
    try:
        live = Manifest.load(request.folder)
        if live.id != claim.claimed_id(live.folder):
            return None
        if damage_of(live.folder, live.index_files[TABLE]) or live.format != request.format:
            return None
    except StorageError:
        raise
    except FeedrateError:
        return None
    if "storing" in live.provenance:
        return live if live.provenance["storing"] == request.storing else None
    # The first release did not note it.
    alike = request.options == DEFAULTS and not (live.compressed or "store" in live.layout)
    return live if alike and plan_shards(live.table, request.shard_size) == [*live.shards] else None


def _laid_out(request: Request, plan: WritePlan) -> WritePlan:
    spec = spec_for(plan)
    try:
        if plan.table.schema.tiling and (spec.plugin or spec.file_per_payload or plan.in_database):
            raise Unsupported(f"{plan.format} holds whole samples, and no tiles of large arrays")
        layout = spec.choose_layout(plan, request.options)
    except Unsupported as refusal:
        if plan.live:
            raise FeedrateError(
                f"{quoted(request.folder)} cannot be updated, and is left as it was: {refusal}. "
                "Mend the source, leave that format out, or add overwrite=true to delete the copy."
            ) from None
        claim.delete_dataset(request.folder, request.owner)  # it would pass for the new data
        raise
    return replace(plan, layout=layout | request.options.layout)


def _save(
    request: Request, plan: WritePlan, work: Path, earlier: list[str] | None, **more: Any
) -> None:
    saved = {"folder": str(request.folder), "owner": request.owner.id, **_stored(plan)}
    provenance = request.provenance | {"storing": request.storing} if request.provenance else {}
    if earlier:
        provenance |= {"storing": request.storing, "earlier_tables": earlier}
    write_json(work / PLAN, saved | {"provenance": provenance} | more)


def _stored(plan: WritePlan) -> dict[str, Any]:
    return {"format": plan.format, "shards": [*map(asdict, plan.shards)], "layout": plan.layout}


def _in_place(request: Request, plan: WritePlan, work: Path) -> None:
    """A new dataset, or the repair of the live one."""
    live = plan.live
    dataset_id = live.id if live else fingerprint(IDS_ARE_ROWS, plan.table.id, _stored(plan))
    receipts, spec = receipts_folder(work, dataset_id), spec_for(plan)
    is_known = receipts.name != _RECEIPTS or _planned_id(work) == dataset_id
    _drop_receipts(work, *([receipts] if is_known else []))
    if not live:
        (work / FINISHED).unlink(missing_ok=True)
    earlier = live.provenance.get("earlier_tables") if live else None
    _save(request, plan, work, earlier, id=dataset_id)
    claim.claim(request.folder, dataset_id, spec.footprint(plan), request.owner)
    switch.discard_staged(request.folder)
    spec.create(replace(plan, work=receipts))


def _receipts_of_live(work: Path, live: Manifest) -> Path:
    own = _versioned_receipts(work, live.id)
    if not own.exists() and _planned_id(work) == live.id:
        with suppress(FileNotFoundError):
            (work / _RECEIPTS).rename(own)
    return own


def _is_whole(live: Manifest, receipts: Path, listed: set[Any], shard: Shard) -> bool:
    """By its files' sizes. To read them would take as long as to write them."""
    if not shard_receipts.is_whole(path := receipts / f"{shard.name}.json"):
        return False
    files = shard_receipts.load(path).files
    try:
        found = [*sizes(live.folder, [file.name for file in files])]
    except FileNotFoundError:
        return False
    return listed.issuperset(files) and found == [file.size for file in files]


def _keeping(
    request: Request, plan: WritePlan, live: Manifest, receipts: Path
) -> tuple[WritePlan, Kept]:
    spec, table, listed = spec_for(plan), plan.table, {*live.files}
    is_tiled = table.schema.tiling or live.schema.tiling  # tiles move as their arrays grow
    if not is_tiled and (blocks := spec.row_blocks(live, table)) is not None:
        is_whole = partial(_is_whole, live, receipts, listed)
        shards, kept = plan_update(live, table, request.shard_size, blocks, is_whole)
        if kept and spec.extend_layout:
            plan = replace(plan, shards=shards)
            return replace(plan, layout=spec.extend_layout(plan, live, kept)), kept
        if (
            kept
            and (plan := _laid_out(request, replace(plan, shards=shards))).layout == live.layout
        ):
            return plan, kept
    return _laid_out(request, replace(plan, shards=plan_shards(table, request.shard_size))), {}


def _update(request: Request, plan: WritePlan, work: Path, live: Manifest) -> None:
    folder, spec, before = (
        request.folder,
        spec_for(plan),
        _receipts_of_live(work, live),
    )
    write_json(work / FINISHED, live.to_json(), indent=None)
    plan, kept = _keeping(request, plan, live, before)
    names = [old.name for old in kept.values()]
    dataset_id = fingerprint(live.id, plan.table.id, _stored(plan), names)
    claim.refuse_foreign(folder, read_json(folder / CLAIM), spec.footprint(plan))
    receipts = _versioned_receipts(work, dataset_id)
    if _planned_id(work) != dataset_id:
        switch.discard_staged(folder)
        _drop_receipts(work, before)
    receipts.mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copyfile(before / f"{name}.json", receipts / f"{name}.json")
    basis = read_json(before / BASIS)
    if basis and (changed := basis["changed"] + changed_share(live, plan.table)) <= SMALL_CHANGE:
        write_json(receipts / BASIS, basis | {"changed": changed, "written": None})
    earlier = [*live.provenance.get("earlier_tables", ()), live.table.id]
    _save(request, plan, work, earlier, id=dataset_id, replaces=live.id, kept=names)
    spec.create(replace(plan, folder=folder / STAGED, work=receipts))


def prepare(table: Table, request: Request, work: Path) -> None:
    """Writes the plan into `work`, and makes the folder ready for the parts."""
    request, spec = replace(request, folder=request.folder.absolute()), spec_of(request.format)
    if reason := spec.refusal(request.options) or spec.obstacle():
        raise Unsupported(reason)  # a copy that exists is left alone
    saved = request.owner.check(request.folder)
    is_ours = bool(saved and request.owner.owns(request.folder, saved))
    if saved:
        switch.complete(request.folder, saved.get("owner", ""))
    live = _live_version(request) if is_ours else None
    layout = {DATABASE: request.options.server} if request.options.server else {}
    plan = WritePlan(request.format, request.folder, table, [], layout, work / _RECEIPTS, live)
    plan = replace(plan, owner=request.owner.id)
    if not live:
        plan = _laid_out(request, replace(plan, shards=plan_shards(table, request.shard_size)))
        return _in_place(request, plan, work)
    if live.table.id == table.id:
        plan = replace(plan, shards=live.shards, layout=live.layout)
        if spec.extend_layout or _laid_out(request, plan).layout == live.layout:
            return _in_place(request, plan, work)
    _update(request, plan, work, live)

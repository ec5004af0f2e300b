"""A dataset's folder has one owner, on a disk and on a real S3 server."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from feedrate import FeedrateError
from feedrate.dataset import claim
from feedrate.dataset.convert import Conversion
from feedrate.durable import read_json, write_text
from feedrate.formats.variants import Options
from feedrate.pipeline.outdir import Outdir
from feedrate.records.filenames import CLAIM, OWN_FOLDER
from feedrate.storage import S3Path, names_under
from making import contents, convert, jpeg, table_of


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def storage(request, tmp_path):
    return request.getfixturevalue("prefix") if request.param == "s3" else tmp_path / "shared"


class Writer:
    """An outdir with two pictures of its own."""

    def __init__(self, path, seed):
        self.outdir, self.table = Outdir(path), table_of(path, [jpeg(seed), jpeg(seed + 1)])
        self.records = {f"r{n}": (jpeg(seed + n), None) for n in range(2)}
        self.outdir.create_id()

    def prepare(self, folder, overwrite=False, format="tar", **options):
        owner, work = self.outdir.owner(overwrite), self.outdir.conversions / format
        conversion = Conversion.prepare(
            self.table, format, folder, work, 1, Options(**options), owner
        )
        self.outdir.note_provenance(conversion.id, format, {"source": "pictures"})
        return conversion


def complete(conversion):
    conversion.write_part()
    conversion.write_indices()
    conversion.finish()


def test_of_runs_that_claim_at_the_same_instant_exactly_one_wins(storage):
    barrier = Barrier(4)

    def wins(folder, name):
        barrier.wait()
        try:
            claim.claim(folder, name, claim.Footprint(), claim.Owner(name, lambda _: False, False))
        except FeedrateError as error:
            assert "an unfinished dataset from another outdir" in str(error)
            return ""
        return name

    with ThreadPoolExecutor(4) as pool:
        for folder in (storage / str(n) for n in range(5)):
            winners = "".join(pool.map(wins, [folder] * 4, "abcd"))
            assert winners == claim.claimed_id(folder)
            assert [*names_under(folder)] == [CLAIM]


@pytest.mark.parametrize("seed", [0, 5], ids=["the same data", "other data"])
def test_a_run_that_is_still_writing_gives_way_only_to_overwrite(storage, tmp_path, seed):
    a, b, folder = Writer(tmp_path / "a", 0), Writer(tmp_path / "b", seed), storage / "tar"
    first = a.prepare(folder)
    first.write_part(0, 2)
    with pytest.raises(FeedrateError, match="an unfinished dataset from another outdir"):
        b.prepare(folder)
    first.write_part(1, 2)
    first.write_indices()

    complete(b.prepare(folder, overwrite=True))
    late = [first.write_indices, first.finish, *([first.write_part] if seed else [])]
    for step in late:
        with pytest.raises(FeedrateError, match="taken over by another run"):
            step()
    with pytest.raises(FeedrateError, match="a finished dataset from another outdir"):
        a.prepare(folder)
    assert contents(folder) == b.records


def test_a_format_that_refuses_the_data_deletes_no_dataset_of_another_outdir(tmp_path):
    a, b, folder = Writer(tmp_path / "a", 0), Writer(tmp_path / "b", 5), tmp_path / "tar"
    complete(a.prepare(folder))
    with pytest.raises(FeedrateError, match="another outdir"):
        b.prepare(folder, format="memmap")
    assert contents(folder) == a.records


def test_a_claim_with_no_owner_belongs_to_the_outdir_that_made_its_dataset(tmp_path):
    a, b = Writer(tmp_path / "a", 0), Writer(tmp_path / "b", 5)
    folder = convert(a.table, "tar", tmp_path, shard_size=1)
    saved = read_json(folder / CLAIM)
    assert saved.keys() == {"id", "footprint"}  # as the first release wrote it
    a.outdir.note_provenance(saved["id"], "tar", {"source": "pictures"})
    with pytest.raises(FeedrateError, match="another outdir"):
        b.prepare(folder)
    complete(a.prepare(folder))
    assert read_json(folder / CLAIM) == saved
    a.table = b.table  # its source has changed
    complete(a.prepare(folder))
    assert contents(folder) == b.records


def test_a_run_that_was_killed_while_it_claimed_goes_on(storage, tmp_path):
    a, folder = Writer(tmp_path / "a", 0), storage / "tar"
    name = a.outdir.owner(False).id
    lock = f".lock-{name}" if isinstance(folder, S3Path) else ".lock"
    write_text(folder / OWN_FOLDER / lock, name)
    complete(a.prepare(folder))
    assert contents(folder) == a.records and not (folder / OWN_FOLDER / lock).exists()

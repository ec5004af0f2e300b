"""`loader.py` is made of the source that was timed, and delivers the same batches."""

import ast
import sys
from functools import cache

import pytest

import generated
from contents import subject
from feedrate.bench.isolation import isolated
from feedrate.bench.trial_config import search_space
from feedrate.export.source import Name, Source
from making import FORMATS, ROOT, convert, jpeg, table_of
from pairwise import pairwise
from running import BIN, command

CONTENTS = ["mixed", "arrays", "sparse", "audio", "coco", "clips", "few images"]
CELLS = pairwise(FORMATS, CONTENTS, ["torch", "dali"], ["train", "raw"])


def definitions(text):
    """Without imports from feedrate, which the one file has no need for."""

    class WithoutOurImports(ast.NodeTransformer):
        def visit_ImportFrom(self, node):
            return None if node.module.startswith("feedrate") else node

    body = WithoutOurImports().visit(ast.parse(text)).body
    return {ast.dump(node) for node in body if not isinstance(node, ast.Import | ast.ImportFrom)}


@cache
def in_the_package(path):
    return definitions((ROOT / "workflow" / path).read_text())


def assert_copied(code, folder):
    head, *sections = code.partition('if __name__ == "__main__"')[0].split("# From ")
    assert "def make_loader" in head and "class " not in head
    for path, _, text in (section.partition("\n") for section in sections):
        assert definitions(text) <= in_the_package(path), path
    (folder / "loader.py").write_text(code)
    command(BIN / "ruff", "check", "--isolated", "--select=F", "loader.py", cwd=folder, check=True)


def _timed(one):
    first = search_space(one)
    one.settings.update(first.effective(first.first_guess | one.settings))
    with one.adapter.feed(one.task()) as feed:
        return [generated.one_pass(feed.loader) for _ in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize(("format", "content", "loader", "workload"), CELLS)
def test_the_file_is_the_timed_source_and_gives_its_batches(
    stored, format, content, loader, workload, tmp_path
):
    one = subject(stored(content, format), loader, workload)
    assert_copied(generated.code_of(one), tmp_path)
    exported = generated.run(one, tmp_path / "loader.py", generated.epochs, None, 1)
    timed = isolated(_timed, one, timeout=60)
    assert timed.status == "ok", timed.reason
    for (found,), wanted in zip(exported, timed.value, strict=True):
        names = wanted[0].keys()  # scalars are not timed
        generated.assert_equal([{name: own[name] for name in names} for own in found], wanted)


@pytest.mark.parametrize("loader", ["torch", "dali"])
def test_the_file_for_s3_is_whole_and_needs_nothing_of_feedrate(out, prefix, format, loader):
    folder = convert(table_of(out, [jpeg(0), jpeg(1)]), format, out, storage=prefix)
    for settings in ({}, {"reader": "native"} if format not in ("zarr", "tiledb") else {}):
        (one := subject(folder, loader, "train")).settings.update(settings)
        assert_copied(generated.code_of(one), out)


def imported_by(code):
    imported = {
        name.partition(".")[0]
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if hasattr(node, "module") else [a.name for a in node.names])
    }
    return imported - sys.stdlib_module_names


def test_it_holds_only_what_its_cell_uses(stored):
    code = generated.code_of(subject(stored("arrays", "memmap"), "torch", "train"))
    # It imports pyarrow only for scalars, and accelerate only under Hugging Face's Trainer.
    assert imported_by(code) == {"numpy", "torch", "pyarrow", "accelerate"}


def test_all_that_can_be_exported_fits_into_one_file_with_no_other_library():
    pytest.importorskip("nvidia.dali")
    package, roots = ROOT / "workflow", []
    patterns = "adapters/readers/*.py adapters/dali/*.py adapters/torch/loader.py adapters/files.py"
    patterns += (
        " workloads/ops.py workloads/function.py workloads/*/pillow.py workloads/sound/decoder.py"
    )
    for path in (path for own in patterns.split() for path in package.glob(f"feedrate/{own}")):
        if path.stem not in ("adapter", "choose", "views"):
            module = ".".join(path.relative_to(package).with_suffix("").parts)
            body = ast.parse(path.read_text()).body
            roots += [
                Name(module, n.name) for n in body if isinstance(n, ast.ClassDef | ast.FunctionDef)
            ]
    source = Source(roots, taken=[])
    exec(code := f"{source.imports()}\n{source.definitions()}", {"__name__": "loader"})
    libraries = "numpy torch pyarrow accelerate PIL cv2 soundfile soxr nvidia botocore obstore"
    assert imported_by(code) == {
        *libraries.split(),
        *"webdataset wids tfrecord zarr tiledb tensorstore h5py tifffile acsylla".split(),
    }

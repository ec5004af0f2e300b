"""`feedrate inspect`, and what a run says when it has to ask or reads a source anew."""

import json
import zipfile

import pytest

import feedrate
from feedrate.cli import main
from layouts import fill, lines, mask, pasted, photo
from making import snapshot
from running import snakemake

MASKS = {
    f"{top}/{s}/#.{ending}": content
    for s in ("train", "val")
    for top, ending, content in (("images", "jpg", photo), ("masks", "png", mask(1)))
}


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    def run(argument, status=0):
        monkeypatch.chdir(tmp_path)
        before = snapshot(tmp_path)
        assert main(["inspect", str(argument)]) == status
        assert snapshot(tmp_path) == before
        return " ".join("".join(capsys.readouterr()).split())

    return run


def test_it_shows_the_reading_of_a_folder_or_a_zip_and_writes_nothing(source, tmp_path, inspect):
    files = fill(source, MASKS | {"classes.txt": "sky\nroad\n", "notes.md": ""})
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    for text in map(inspect, (source, "a.zip")):
        assert "kind paired: 8 images" in text and 'splits "train" (4), "val" (4)' in text
        assert 'fields "image" (jpeg), "mask" (png) classes 2: "sky", "road"' in text
        assert text.count("mask png of") == 3 and 'left out "notes.md"' in text


def test_it_samples_a_large_source_and_says_so(source, inspect):
    fill(
        source / "a",
        {f"{split}/cat{n}/#.jpg": b"" for split in ("train", "val") for n in range(300)},
        12,
    )
    text = inspect(source / "a")
    assert "It is large" in text and '"train" (about 3,600), "val" (about 3,600)' in text
    assert "classes 300:" in text
    fill(source, {"a.csv": lines("text,label", *(f"{'word ' * 20}{n},1" for n in range(30_000)))})
    assert "the first 500 rows" in inspect(source / "a.csv")


def test_it_takes_the_options_that_it_prints(source, inspect, capsys):
    fill(source, {"part1/a#.jpg": photo, "part2/b#.jpg": photo})
    assert main(["inspect", str(source)]) == 1
    typed = pasted(capsys.readouterr().err).values()
    assert ["classes 2" in inspect(own) for own in typed] == [False, True]


@pytest.mark.slow
def test_a_run_takes_the_options_that_it_prints_and_inspect_shows_the_result(tmp_path, inspect):
    fill(tmp_path / "my data", {"input/#.jpg": photo, "target/#.jpg": photo})
    stopped = snakemake(tmp_path, "convert_tar", config=["source=my data"], check=False)
    assert stopped.code and "Traceback" not in stopped.text and not (tmp_path / "results").exists()
    snakemake(tmp_path, "convert_tar", config=[next(iter(pasted(stopped.text).values()))])
    assert {*feedrate.open(tmp_path / "results/data/tar")[0]} >= {"image", "target"}
    text = inspect("results/data/tar")
    assert "the format tar" in text and text.count("target jpeg of") == 3
    assert f'made from "{tmp_path}/my data", read as files that belong together' in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "before"),
    [
        (MASKS, "kind: folder, splits: true"),
        (
            {
                "#.jpg": photo,
                "metadata.csv": lines("file_name,text", *(f"{n}.jpg,a" for n in range(4))),
            },
            "kind: folder",
        ),
    ],
)
def test_data_that_a_release_read_otherwise_opens_and_is_replaced_only_when_asked(
    tmp_path, files, before
):
    fill(tmp_path / "source", files)
    snakemake(tmp_path, "convert_tar", config=[f"source={{path: source, {before}}}"])
    for path in (tmp_path / "results/.feedrate/provenance").iterdir():  # as the release left it
        made = json.loads(path.read_text())
        path.write_text(
            json.dumps({k: v for k, v in made.items() if k != "reading"} | {"splits": None})
        )
    data = snapshot(folder := tmp_path / "results/data/tar")
    stopped = snakemake(tmp_path, "convert_tar", config=["source=source"], check=False)
    assert stopped.code and "has changed since an earlier release" in stopped.text
    assert snapshot(folder) == data
    snakemake(tmp_path, "convert_tar", config=["source=source", "overwrite=true"])
    assert {*feedrate.open(folder)[0]} & {"mask", "text"}

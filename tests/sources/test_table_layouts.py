"""Tables as datasets are published with them."""

import json

import numpy as np
import pyarrow as pa
import pytest

from feedrate.errors import FeedrateError
from layouts import Read, fill, lines, mask, photo, sound
from making import skipped


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_the_hubs_metadata_is_read_in_each_split_whatever_its_name(source, out, name):
    for split in ("train", "validation", "custom"):
        rows = [{"file_name": f"{n}.wav", "transcription": f"{split} {n}"} for n in range(4)]
        as_csv = lines("file_name,transcription", *(",".join(row.values()) for row in rows))
        text = as_csv if name.endswith("csv") else lines(*map(json.dumps, rows))
        fill(source / split, {"#.wav": sound, name: text})
    read = Read(source, out)
    assert read.fields == {"audio", "transcription"}
    assert {(r["split"], r["transcription"]) for r in read.records.values()} == {
        (split, f"{split} {n}") for split in ("train", "validation", "custom") for n in range(4)
    }


def test_the_hubs_metadata_adds_to_class_folders(source, out):
    rows = (f"{c}/{n}.jpg,a {c}" for c in ("cat", "dog") for n in range(4))
    fill(
        source,
        {"cat/#.jpg": photo, "dog/#.jpg": photo, "metadata.csv": lines("file_name,text", *rows)},
    )
    read = Read(source, out)
    assert (read.class_names()["dog/0.jpg"], read.column("text")["dog/0.jpg"]) == ("dog", "a dog")


def test_common_voice_is_its_three_splits(source, out):
    lists = {"train": "01", "dev": "2", "test": "3", "validated": "0123", "invalidated": "4"}
    for name, numbers in lists.items():
        rows = (f"c{n}\tvoice_{n}.wav\tSentence {n}.\t2" for n in numbers)
        fill(source, {f"{name}.tsv": lines("client_id\tpath\tsentence\tup_votes", *rows)})
    fill(source, {"clips/voice_#.wav": sound}, 5)
    read = Read(source, out)
    assert (read.splits, "label" in read.fields) == ({"train": 2, "dev": 1, "test": 1}, False)
    assert read.column("sentence")["clips/voice_2.wav"] == "Sentence 2."
    assert skipped(out)["clips/voice_4.wav"] == "no row names this file"


def test_a_competition_has_labels_for_train_and_none_for_test(source, out):
    labels = lines("id,breed", *(f"a{n},{'pug' if n else 'beagle'}" for n in range(4)))
    example = lines("id,beagle,pug", *(f"b{n},0.5,0.5" for n in range(4)))
    files = {"labels.csv": labels, "sample_submission.csv": example}
    fill(source, files | {"train/a#.jpg": photo, "test/b#.jpg": photo})
    read = Read(source, out)
    assert read.splits == {"train": 4, "test": 4}
    assert [*read.class_names().values()] == [None] * 4 + ["beagle", "pug", "pug", "pug"]


def test_a_table_whose_files_lie_in_splits_at_any_depth_keeps_them_apart(source, out):
    paths = [f"data/{split}_images/{n}.jpg" for split in ("train", "val") for n in range(4)]
    fill(
        source,
        dict.fromkeys(paths, photo) | {"all.csv": lines("path,label", *(f"{p},1" for p in paths))},
    )
    assert Read(source / "all.csv", out).splits == {"train": 4, "val": 4}


def test_a_mask_in_a_table_must_have_the_size_of_its_image(source, out):
    table = lines("image,mask", *(f"{n}.jpg,{n}.png" for n in range(4)))
    fill(
        source,
        {"#.jpg": photo, "#.png": mask(1), "2.png": mask(1, size=(30, 40)), "all.csv": table},
    )
    assert sorted(Read(source / "all.csv", out).records) == ["0.jpg", "1.jpg", "3.jpg"]


def test_a_column_for_each_class_is_the_label_and_keeps_its_name(source, out):
    header, rows = "filename, Ripe, Over Ripe, Green", ("0, 0, 1", "1, 0, 0", "0, 1, 0", "1, 0, 0")
    train = lines(header, *(f"{n}.jpg, {row}" for n, row in enumerate(rows)))
    valid = lines("filename, Green, Ripe", *(f"{n}.jpg, {n % 2}, {1 - n % 2}" for n in range(4)))
    for split, text in (("train", train), ("valid", valid)):
        fill(source / split, {"#.jpg": photo, "_classes.csv": text})
    read = Read(source, out)
    assert (read.classes, read.fields) == (("Ripe", "Over Ripe", "Green"), {"image", "label"})
    assert [*read.column("label").values()] == [2, 0, 1, 0, 0, 2, 0, 2]
    assert "green" in Read(source, out, label="none").fields


def test_columns_with_several_ones_are_several_labels(source, out):
    rows = lines("image,sea,sky", "0.jpg,1,1", "1.jpg,0,1", "2.jpg,0,0", "3.jpg,1,0")
    fill(source, {"#.jpg": photo, "labels.csv": rows})
    labels = Read(source, out).column("labels").values()
    assert [own.tolist() for own in labels] == [[0, 1], [1], [], [0]]


@pytest.mark.parametrize(
    ("column", "cells", "classes"),
    [
        ("tags", ["clear road", "haze", "haze road water", "clear water"], 4),
        ("tags", ["golden retriever", "pug", "great dane", "fox terrier"], 4),
        ("label", ["apple scab", "apple", "pear scab", "pear"], 4),
    ],
)
def test_tags_are_parted_only_where_they_recur(source, out, column, cells, classes):
    rows = lines(f"image_name,{column}", *(f"t{n},{cell}" for n, cell in enumerate(cells)))
    fill(source, {"train-jpg/t#.jpg": photo, "train.csv": rows})
    read = Read(source / "train.csv", out)
    assert len(read.classes) == classes
    assert ("labels" in read.fields) == ("road" in cells[0]) == (cells[0] not in read.classes)


def test_pixels_in_columns_or_in_one_cell_are_an_image(source, out):
    pictures = np.random.default_rng(0).integers(0, 256, (4, 9, 9))
    cells = [[*map(str, own.ravel())] for own in pictures]
    cells[3][5] = "300"
    header = ",".join(["label", *(f"pixel{n}" for n in range(81))])
    uses = ["Training", "Training", "PublicTest", "PrivateTest"]
    files = {
        "wide.csv": lines(header, *(",".join([str(n), *own]) for n, own in enumerate(cells))),
        "cell.csv": lines(
            "emotion,pixels,Usage",
            *(f"{n},{' '.join(own)},{uses[n]}" for n, own in enumerate(cells)),
        ),
    }
    for name in fill(source, files):
        read = Read(source / name, out)
        assert (read.fields, len(read.records)) == ({"image", "label"}, 3)
        for record in read.records.values():
            assert record["image"].dtype == np.uint8
            assert np.array_equal(record["image"], pictures[record["label"]])
        assert "not 81 whole numbers from 0 to 255" in skipped(out)[f"{name}:5"]
    assert read.splits == {"train": 2, "publictest": 1}


def save_to_disk(source, splits):
    features = {
        "image": {"_type": "Image"},
        "label": {"names": ["no", "yes"], "_type": "ClassLabel"},
    }
    fill(source, {"dataset_dict.json": json.dumps({"splits": splits})})
    for split in splits:
        rows = [{"image": {"bytes": photo(n), "path": None}, "label": n % 2} for n in range(4)]
        table, stream = pa.Table.from_pylist(rows), pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
        data = stream.getvalue().to_pybytes()
        about = {"dataset_info.json": json.dumps({"features": features}), "state.json": "{}"}
        fill(source / split, about | {"data-00000-of-00001.arrow": data, "cache-3fa1.arrow": data})


def test_a_folder_of_arrow_files_has_its_splits_and_classes(source, out):
    save_to_disk(source, ["train", "unsupervised"])
    read = Read(source, out)
    assert (read.splits, read.classes) == ({"train": 4, "unsupervised": 4}, ("no", "yes"))
    assert {(r["image"], r["label"]) for r in read.records.values()} == {
        (photo(n), n % 2) for n in range(4)
    }


@pytest.mark.parametrize("lost", [8, 1000])
def test_an_arrow_file_that_is_cut_short_stops(source, out, lost):
    save_to_disk(source, ["train"])
    file = source / "train/data-00000-of-00001.arrow"
    file.write_bytes(file.read_bytes()[:-lost])
    with pytest.raises(FeedrateError, match=r"00001\.arrow.*cut short"):
        Read(source, out)

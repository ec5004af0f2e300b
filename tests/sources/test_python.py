import io

import numpy as np
import pytest
from PIL import Image

from examples import clips
from feedrate import config
from feedrate.errors import FeedrateError
from making import class_folders, picture, records, skipped, take, write_files

HEAD = "import numpy as np, torch\nfrom examples.pictures import picture\n"


@pytest.fixture
def scan(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(code, source="mine:load", **options):
        (tmp_path / "mine.py").write_text(HEAD + code)
        given = config.parse({"source": {"path": str(source), **options}}).source
        return take(given.path, out, given.kind, **given.options)[0]

    return run


def test_a_dataset_of_pairs_gives_images_with_no_loss_and_their_classes(scan):
    table = scan(
        "class Mine(torch.utils.data.Dataset):\n"
        "    classes = ['z', 'a']\n"
        "    def __len__(self): return 5\n"
        "    def __getitem__(self, n): return picture(n), torch.tensor(n % 2)\n"
        "def load(): return {'train': Mine(), 'val': Mine()}"
    )
    found = records(table)
    assert (len(found), table.schema.classes) == (10, ("z", "a"))
    assert (found["val/3"]["split"], found["val/3"]["label"]) == ("val", 1)
    assert np.array_equal(Image.open(io.BytesIO(found["val/3"]["image"])), picture(3))


def test_an_iterable_of_dicts_keeps_every_kind_of_value(scan):
    table = scan(
        "def load():\n"
        "    for n in range(3):\n"
        "        m = {'t': torch.ones(n, 2, dtype=torch.bfloat16), 'words': ['a'] * (n + 1)}\n"
        "        yield {'name': f'n{n}', 'label': 'ba'[n % 2], 'index': n, 'm': m,\n"
        "               'score': [1, 2.5, 3][n], 'ids': [2**62 + 1, 0.5], 'gone': None}"
    )
    record = records(table)["n2"]
    assert table.schema.classes == ("a", "b") and np.array_equal(record.pop("m/t"), np.ones((2, 2)))
    assert record == {
        "split": "train",
        "label": 1,
        "index_": 2,
        "score": 3.0,
        "m/words": b'["a", "a", "a"]',
        "ids": b"[4611686018427387905, 0.5]",
    }


def test_a_list_that_is_empty_in_some_records_keeps_its_kind(scan):
    found = records(scan("def load(): return [{'w': [], 'n': []}, {'w': ['a'], 'n': [1]}]"))
    assert (found["0"]["w"], found["1"]["w"]) == (b"[]", b'["a"]')
    assert (found["0"]["n"].dtype, found["0"]["n"].shape) == (np.int64, (0,))


def test_records_of_only_text_and_numbers_can_be_loaded(scan):
    table = scan("def load(): return [{'text': 'é', 'x': 1.5, 'label': 4}]")
    assert [field.name for field in table.schema.payloads] == ["text", "x"]
    assert records(table)["0"] == {"split": "train", "text": "é".encode(), "x": 1.5, "label": 4}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import nothing_here", r'cannot import ".*mine\.py": ModuleNotFoundError'),
        ("lod = 1", 'has no function or object "load"'),
        ("def load(): return 3", "gave a int. It must return a Dataset"),
        ("def load(): return []", "holds no samples"),
        ("def load(): yield {'a': b''}; 1 / 0", "load failed on sample 1: ZeroDivisionError"),
        (
            "def load(): yield {'a': b''}; yield {'a': 1}",
            '"a" is bytes in "0", but a number in "1"',
        ),
        ("def load(): yield {'a': object()}", '"0": "a" is a object, which cannot be stored'),
        ("def load(): yield {'a': np.array([None])}", "must be one of plain numbers"),
        ("def load(): yield {'a': 2**64}", "exceeds 64 bits"),
        ("def load(): d = {}; d['d'] = d; yield d", "nested past the limit"),
        ("def load(): yield dict.fromkeys(range(5000), 1)", "limit of 4,096 fields"),
    ],
)
def test_a_mistake_in_the_users_code_is_named(scan, code, message):
    with pytest.raises(FeedrateError, match=message):
        scan(code)


def test_transforms_run_in_order_and_what_they_drop_is_listed(scan, source, out):
    files = class_folders(source, 9)
    write_files(source, {"class0/broken.jpg": b"no picture"})
    table = scan(
        "def odd(r): return r | {'size': len(r['image'])} if int(r['name'][-5]) % 2 else None\n"
        "def double(r): return r | {'size': 2 * r['size']}",
        source,
        transforms="mine:odd, mine.py:double",
    )
    assert {n: (r["image"], r["size"], r["label"]) for n, r in records(table).items()} == {
        name: (data, 2 * len(data), int(name[5]))
        for name, data in files.items()
        if int(name[-5]) % 2
    }
    reasons = skipped(out)
    assert reasons["class0/0000.jpg"] == "dropped by mine.py:odd"
    assert reasons["class0/broken.jpg"].startswith("not an image")


def test_with_transforms_a_frame_with_a_broken_file_keeps_its_place(scan, source, out):
    count = clips.make(source)
    next(source.glob("*/*/P000/image*/000003*")).write_bytes(b"broken")
    found = records(scan("def same(r): return r", source, transforms="mine:same"))
    frame = next(record for name, record in found.items() if name.endswith("P000/000003"))
    assert len(found) == count and "image_lcam_front" not in frame and "depth_lcam_front" in frame


def test_a_dataset_with_random_transforms_stops_and_points_to_the_transform(source, out):
    code = """
import random
import numpy as np
class Flipping:
    def __len__(self): return 3
    def __getitem__(self, n): return np.arange(4)[:: random.choice((1, -1))], n
def load(): return Flipping()
"""
    (source / "mine.py").write_text(code)
    with pytest.raises(FeedrateError, match=r'another "image" each time.*transform=.*baseline='):
        take(source / "mine.py", out, kind="python", function="load")

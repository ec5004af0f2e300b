"""`feedrate.Loader` on a GPU."""

import shutil
import threading
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import Image

import feedrate
from feedrate.workloads.checking import psnr
from feedrate.workloads.transforms.named import RECIPES
from making import convert, encoded, jpeg, picture, scan, write_files

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
SHARES = [0, 0.5, 1]


def converted(root, files):
    write_files(root / "source", files)
    return convert(scan(root / "source", root)[0], "tar", root)


@pytest.fixture(scope="module")
def tar(tmp_path_factory):
    """Every orientation, and files that nvJPEG is not given."""
    files = {}
    for n in range(48):
        exif = Image.Exif()
        exif[0x0112] = n % 8 + 1
        size = [(500, 375), (61, 97), (1300, 700)][n % 3]
        files[f"a/{n}.jpg"] = encoded(picture(n, size), exif=exif, subsampling=n // 16, quality=90)
    image = picture(1, (90, 60))
    files |= {f"b/{mode}.jpg": encoded(image.convert(mode)) for mode in ("L", "CMYK")}
    files |= {"b/p.jpg": encoded(image, progressive=True), "b/p.png": encoded(image, "PNG")}
    return converted(tmp_path_factory.mktemp("gpu"), files | {"b/dot.jpg": jpeg(0, (1, 1))})


def on_gpu(tar, share, **options):
    if share:
        pytest.importorskip("torchvision")
    return feedrate.Loader(tar, 8, device="cuda", gpu_decoding=share, **options)


@pytest.mark.parametrize("workload", ["train", "eval"])
@pytest.mark.parametrize("share", SHARES)
def test_the_gpu_gets_the_batches_of_the_cpu(tar, share, workload):
    loaders = on_gpu(tar, share, workload=workload), feedrate.Loader(tar, 8, workload)
    found = []
    for _ in range(2):
        for batch, expected in zip(*loaders, strict=True):
            assert batch["image"].is_cuda and batch["label"].is_cuda
            assert batch["image"].stride() == expected["image"].stride()
            assert torch.equal(batch["index"], expected["index"])
            assert torch.equal(batch["label"].cpu(), expected["label"])
            found += map(psnr, batch["image"].cpu().numpy(), expected["image"].numpy())
    assert min(found) > 34 if share else min(found) == 100
    assert (np.array(found) < 100).mean() == pytest.approx(share, abs=0.2)


@pytest.mark.parametrize("share", SHARES)
def test_a_busy_stream_reads_what_it_was_given_whatever_the_threads(tar, share):
    expected = [batch["image"].cpu() for batch in on_gpu(tar, share, threads=1)]
    late = []
    for batch in on_gpu(tar, share, threads=7):
        torch.cuda._sleep(50_000_000)  # the copy runs long after the batch is dropped
        late.append(batch["image"].clone())
    assert all(torch.equal(one.cpu(), other) for one, other in zip(late, expected, strict=True))


@pytest.mark.parametrize("share", [0, 0.5])
def test_memory_stays_flat_and_a_held_batch_whole_over_100_epochs(tar, share):
    def reserved_after(epochs):
        for _ in range(epochs):
            assert sum(len(batch["index"]) for batch in loader) == 53
        return torch.cuda.memory_reserved()

    before, threads = torch.cuda.memory_allocated(), {*threading.enumerate()}
    loader = on_gpu(tar, share, threads=8)
    held = next(iter(loader))["image"]
    copy, early = held.cpu(), reserved_after(20)
    assert reserved_after(100) <= early + 2**26
    assert torch.equal(held.cpu(), copy)
    del held
    next(iter(loader))
    assert torch.cuda.memory_allocated() <= before and {*threading.enumerate()} <= threads


@pytest.mark.parametrize("share", [0, 1])
def test_damage_raises_with_the_samples_name(tar, tmp_path, share):
    folder = shutil.copytree(tar, tmp_path / "copy")
    shard = min(folder.glob("*.tar"))
    whole = shard.read_bytes()
    shard.write_bytes(whole[:600])
    with pytest.raises(feedrate.FeedrateError, match=r'cannot read "[ab]/.*cut short'):
        list(on_gpu(folder, share))
    for marker, damaged in ((b"\xff\xd9", b"\0\0"), (b"\xff\xc4", b"\xff\xfe")):
        shard.write_bytes(whole.replace(marker, damaged).replace(b"\xff\xdb", damaged))
        with pytest.raises(feedrate.FeedrateError, match=r'cannot decode "[ab]/'):
            list(on_gpu(folder, share))


def test_lists_of_tensors_and_clips_arrive_too(stored):
    for content in ("coco", "arrays", *["clips"] * bool(find_spec("cv2"))):
        folder = stored(content, "tar")
        (moved, *_), (plain, *_) = on_gpu(folder, 0), feedrate.Loader(folder, 8)
        for name in plain.keys() - {"index"}:
            for one, other in zip(moved[name], plain[name], strict=True):
                if isinstance(other, torch.Tensor):
                    assert one.is_cuda and np.array_equal(one.cpu(), other, equal_nan=True)


def test_making_a_loader_leaves_alone_the_memory_that_queued_kernels_read(tar):
    on_gpu(tar, 1)  # compiling and loading kernels waits for the whole GPU
    sevens = [torch.full((3, 64, 64), 7, dtype=torch.uint8, device="cuda") for _ in range(256)]
    copies = torch.stack(sevens).zero_()
    torch.cuda._sleep(4_000_000_000)
    torch.stack(sevens, out=copies)
    del sevens  # their memory is free for this stream, though the copy has yet to read it
    on_gpu(tar, 1)
    assert (copies == 7).all()


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_gives_on_the_gpu_what_it_gives_on_the_cpu(tar, recipe):
    pytest.importorskip("timm" if recipe == "deit" else "torchvision")
    options = {"transform": recipe, "size": 64}
    on_both = on_gpu(tar, 0, **options), feedrate.Loader(tar, 8, **options)
    for batches in zip(*on_both, strict=True):
        views = (own if isinstance(own := batch["image"], list) else [own] for batch in batches)
        for there, here in zip(*views, strict=True):
            assert there.is_cuda and torch.equal(there.cpu(), here)

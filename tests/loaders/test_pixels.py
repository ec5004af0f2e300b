"""Every loader makes the same upright RGB picture, whatever the file's type and colours."""

import io
import warnings
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageOps

from crops import random_crop
from feedrate.adapters import LOADERS
from feedrate.bench import entry
from feedrate.bench.isolation import isolated
from feedrate.bench.trial_config import TrialConfig
from making import assert_whole, convert, encoded, jpeg, picture, public_data, scan, write_files
from pairwise import pairwise
from probing import attempt, epochs, flat

# 1,024 × 1,024 pixels of mid-grey: one Huffman code, a SOF3 frame, and differences of zero.
LOSSLESS_JPEG = bytes.fromhex(
    f"ffd8 ffc4 0014 00 01{'00' * 15} 00 ffc3 000b 08 0400 0400 01 011100"
    f"ffda 0008 01 0100 010000 {'00' * 2**17} ffd9"
)


def turned(orientation, kind="JPEG", size=(90, 60)):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(picture(orientation, size), kind, exif=exif)


def varied():
    image = picture(1, (90, 60))
    deep = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    files = {f"{mode}.jpg": encoded(image.convert(mode)) for mode in ("CMYK", "L")}
    files |= {f"{m}.png": encoded(image.convert(m), "PNG") for m in ("P", "RGBA", "LA", "1")}
    files |= {f"a.{kind}": encoded(image, kind) for kind in ("webp", "bmp", "ppm", "tiff")}
    files |= {f"deep.{kind}": encoded(deep, kind) for kind in ("png", "tiff")}
    files |= {f"turned{n}.jpg": turned(n) for n in range(1, 9)}
    files |= {f"large{n}.jpg": turned(n, size=(2203, 1501)) for n in (1, 3, 6, 8)}
    files |= {f"turned.{kind}": turned(6, kind) for kind in ("png", "webp", "tiff")}
    return files | {
        "a.jp2": encoded(image, "JPEG2000"),
        "really a png.jpg": encoded(picture(2), "PNG"),
        "progressive.jpg": encoded(image, progressive=True),
        "dot.jpg": jpeg(3, (1, 1)),
        "line.jpg": jpeg(4, (900, 2)),
    }


# Of the public awkward images: 291 to 694 of 65,535, and a black bird on a clear black ground.
FAINT, DARK = ("16bit.cropped.jp2", "16bit.cropped.tif"), ("pil123p.png", "pil123rgba.png")


def expected_pixels(name, data, crop, size):
    """Pillow's own route, sharing no code with the loaders."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if name in FAINT:
        image = Image.fromarray(np.interp(image, (291, 694), (0, 255)).round().astype(np.uint8))
    elif name in DARK:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode.startswith("I"):
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    with warnings.catch_warnings(action="ignore"):
        image = image.convert("RGB")
    x, y, width, height, flip = crop
    assert x >= 0 and y >= 0 and x + width <= image.width and y + height <= image.height
    image = image.crop((x, y, x + width, y + height)).resize(
        (size, size), Image.Resampling.BILINEAR
    )
    return np.asarray(ImageOps.mirror(image) if flip else image)


def assert_like_pillow(folder, files, loader, workload, size=224):
    names = {data: name for name, data in files.items()}
    for epoch in epochs(folder, loader, workload, count=2, size=size):
        assert {sample[0] for sample in flat(epoch)} == set(names)
        for data, _, crop, pixels in flat(epoch):
            error = np.mean(
                (pixels.astype(float) - expected_pixels(names[data], data, crop, size)) ** 2
            )
            assert error < 255**2 / 1000, f"{names[data]} is under 30 dB"


def test_every_type_is_stored_unchanged(source, out):
    files = write_files(source, varied() | {"a.gif": encoded(picture(1), "GIF")})
    assert_whole(scan(source, out)[0], out, {name: (data, None) for name, data in files.items()})


@pytest.mark.parametrize("workload", ["train", "eval"])
@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_gives_the_same_upright_rgb(source, out, loader, workload):
    files = write_files(source, varied())
    assert_like_pillow(convert(scan(source, out)[0], "tar", out), files, loader, workload)


@pytest.mark.parametrize(
    ("loader", "workload", "size"), pairwise(LOADERS, ["train", "eval"], [33, 97, 510])
)
def test_every_loader_makes_pictures_of_any_size(source, out, loader, workload, size):
    files = {name: data for name, data in varied().items() if "turned" in name or "1.jpg" in name}
    write_files(source, files)
    assert_like_pillow(convert(scan(source, out)[0], "tar", out), files, loader, workload, size)


@pytest.mark.parametrize("loader", LOADERS)
def test_real_awkward_images(source, out, loader):
    left_out = {"truncated_jpeg.jpg", *["hopper.gif", *FAINT, *DARK] * (loader == "dali")}
    paths = [path for path in public_data("awkward-images").iterdir() if path.name not in left_out]
    files = write_files(source, {path.name: path.read_bytes() for path in paths})
    assert_like_pillow(convert(scan(source, out)[0], "tfrecord", out), files, loader, "train")


@pytest.mark.parametrize("loader", ["torch", "feedrate"])
def test_a_lossless_jpeg_is_never_shrunk_while_decoding(source, out, loader):
    files = write_files(source, {"lossless.jpg": LOSSLESS_JPEG})
    assert_like_pillow(convert(scan(source, out)[0], "tar", out), files, loader, "eval")


def test_dalis_row_names_the_gif_that_the_others_decode(source, out):
    files = write_files(source, {"a.jpg": jpeg(0), "moving.gif": encoded(picture(1), "GIF")})
    folder = convert(scan(source, out)[0], "tar", out)
    for loader in ("torch", "feedrate"):
        assert_like_pillow(folder, files, loader, "train")
    outcome = attempt(folder, "dali", "train")
    assert (outcome.status, outcome.reason) == ("unsupported", 'DALI cannot decode "moving.gif"')
    assert attempt(folder, "dali", "raw").status == "ok"


@pytest.mark.parametrize(
    "odd",
    [
        encoded(picture(1).convert("LAB"), "TIFF"),
        LOSSLESS_JPEG,
    ],
    ids=["other colours", "an error"],
)
def test_dalis_row_names_a_file_that_it_fails_on_unforeseen(source, out, odd):
    pytest.importorskip("nvidia.dali")
    write_files(source, {"a.jpg": jpeg(0), "odd.tiff": odd})
    folder = convert(scan(source, out)[0], "tar", out)
    settings = {"threads": 1, "prefetch": 2, "mmap": True}
    outcome = isolated(
        entry.check, TrialConfig(folder, "dali", "train", 4, 0, 2, settings), timeout=60
    )
    assert outcome.status == "unsupported" and '"odd.tiff"' in outcome.reason


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_draws_crops_from_the_same_distribution(source, out, loader):
    write_files(source, {f"{n}.jpg": jpeg(n, (100, 75)) for n in range(150)})
    delivered = epochs(convert(scan(source, out)[0], "tar", out), loader, "train", count=4)
    drawn = np.array([sample[2] for epoch in delivered for sample in flat(epoch)])
    random = Random(0)
    wanted = np.array([random_crop(random.random, 100, 75) for _ in range(20_000)])
    assert np.prod(drawn[:, 2:4], 1).mean() == pytest.approx(
        np.prod(wanted[:, 2:4], 1).mean(), 0.08
    )
    assert drawn[:, 4].mean() == pytest.approx(0.5, abs=0.08)

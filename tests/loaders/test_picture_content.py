"""A picture's content arrives in 8-bit RGB, or decoding stops and names the option."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

import feedrate
import generated
from contents import delivered, subject
from feedrate import plugins
from feedrate.errors import FeedrateError, Unsupported
from feedrate.sources.recode import recode
from making import contents, convert, encoded, jpeg, picture, scan, take, write_files
from probing import attempt
from running import snakemake

RAMP = np.tile(np.linspace(0, 1, 32), (32, 1))
PHOTO = picture(0, (32, 32))


def saved(values, kind):
    return encoded(Image.fromarray(values), kind)


def deep_colours(ending):
    return cv2.imencode(ending, np.dstack([RAMP * 4095] * 3).astype(np.uint16))[1].tobytes()


def pages(kind, *sizes, **options):
    first, *rest = (picture(n, (side, side)) for n, side in enumerate(sizes))
    return encoded(first, kind, save_all=True, append_images=rest, **options)


def drawing(colour, mode="RGBA"):
    """A bar on the left for black and on the right for white, so that both get brighter."""
    pixels = np.full((32, 32, 4), colour, np.uint8)
    pixels[..., 3] = 255 * ((RAMP > 0.5) == bool(colour))
    return Image.fromarray(pixels).convert(mode)


def palette_drawing():
    image = Image.fromarray((RAMP > 0.5).astype(np.uint8)).convert("P")
    image.putpalette([0] * 6)
    return encoded(image, "PNG", transparency=1)


def four_bands(mode="RGBA"):
    bands = np.dstack([np.asarray(PHOTO), (RAMP * 200 + 20).astype(np.uint8)])
    return encoded(Image.frombytes(mode, (32, 32), bands.tobytes()), "TIFF")


# Each is dark on the left and bright on the right.
ADJUSTED = {
    "12 bits.png": saved((RAMP * 4095).astype(np.uint16), "PNG"),
    "12 bits in colour.png": deep_colours(".png"),
    "12 bits in colour.tif": deep_colours(".tif"),
    "12 bits in colour.ppm": deep_colours(".ppm"),
    "thermal.tif": saved((29_000 + RAMP * 500).astype(np.uint16), "TIFF"),
    "faint.tif": saved((RAMP / 100).astype(np.float32), "TIFF"),
    "black.png": encoded(drawing(0), "PNG"),
    "black in grey.png": encoded(drawing(0, "LA"), "PNG"),
    "black by palette.png": palette_drawing(),
    "black.tif": encoded(drawing(0), "TIFF"),
    "white.png": encoded(drawing(255), "PNG"),
}
LOST = {
    "has values from -25 to 0": saved((25 * RAMP - 25).astype(np.float32), "TIFF"),
    "has values from 0 to 100000": saved((RAMP * 100_000).astype(np.int32), "TIFF"),
    "has 4 bands": four_bands(),
    "has 4 bands, which": four_bands("RGBX"),
    "has several pages": pages("TIFF", *[32] * 16),
}


def cut_out():
    image = PHOTO.convert("RGBA")
    image.putalpha(drawing(0).getchannel("A"))
    return image


PLAIN = {
    "cut out.png": encoded(cut_out(), "PNG"),
    "cut out.tif": encoded(cut_out(), "TIFF"),
    "moving.gif": pages("GIF", 32, 32),
    "pyramid.tif": pages("TIFF", 32, 16, 8),
    "16 bits.png": saved((RAMP * 65535).astype(np.uint16), "PNG"),
    "dim, from 8 bits.png": saved((RAMP * 9).astype(np.uint16) * 257, "PNG"),
    "overshoot.tif": saved((RAMP * 1.04 - 0.02).astype(np.float32), "TIFF"),
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A few odd pictures among photographs."""
    root = tmp_path_factory.mktemp("mixed")
    files = write_files(root / "source", ADJUSTED | PLAIN | {"a.jpg": jpeg(0, (32, 32))})
    table, _ = scan(root / "source", root)
    return table, convert(table, "tar", root), files


def by_name(folder):
    names = [record["name"] for record in feedrate.open(folder)]
    (batch,) = feedrate.Loader(folder, 64, "eval")
    return {
        names[n]: image for n, image in zip(batch["index"], batch["image"].numpy(), strict=True)
    }


def test_content_that_a_plain_conversion_would_flatten_arrives(mixed):
    _, folder, files = mixed
    assert {name: data for name, (data, _) in contents(folder).items()} == files
    for name, pixels in by_name(folder).items():
        if name in ADJUSTED:
            assert pixels[..., :8].max() < 32 and pixels[..., -8:].min() > 223, name


def test_ordinary_alpha_animations_and_deep_pictures_are_decoded_as_ever(mixed):
    table, folder, _ = mixed
    assert table.schema.fields[0].adjusted == tuple(sorted(ADJUSTED))
    found = by_name(folder)
    whole = PHOTO.crop((2, 2, 30, 30)).resize((224, 224), Image.Resampling.BILINEAR)
    for name in ("cut out.png", "cut out.tif", "pyramid.tif"):
        np.testing.assert_array_equal(found[name].transpose(1, 2, 0), whole)
    assert found["dim, from 8 bits.png"].max() == 8


def test_torch_its_exported_file_and_a_variant_give_the_same_pictures(mixed, tmp_path):
    table, folder, _ = mixed
    expected, one = by_name(folder), subject(folder, "torch", "eval")
    one.settings["workers"] = 0
    [[exported]] = generated.run(one, tmp_path / "loader.py", generated.epochs, None, 1, 1)
    torch = sorted(sample["image"].tobytes() for sample in delivered(one))
    assert sorted(image.tobytes() for batch in exported for image in batch["image"]) == torch
    variant = by_name(
        convert(recode(table, "png", None, tmp_path, tmp_path / "t"), "tar", tmp_path)
    )
    for name in ADJUSTED | PLAIN:
        assert expected[name].tobytes() in torch, name
        np.testing.assert_array_equal(variant[name], expected[name], name)


def test_dalis_row_names_the_pictures_that_it_would_flatten(mixed):
    outcome = attempt(mixed[1], "dali", "train")
    assert outcome.status == "unsupported"
    assert all(f'"{name}"' in outcome.reason for name in ADJUSTED)


def as_array(sample):
    return np.asarray(Image.open(io.BytesIO(sample["image"]))).astype(np.float32)


@pytest.mark.parametrize("reason", LOST)
def test_content_that_cannot_arrive_stops_decoding_and_is_stored_exactly(source, out, reason):
    write_files(source, {"odd.tif": LOST[reason], "a.jpg": jpeg(0)})
    table, _ = scan(source, out)
    folder = convert(table, "tar", out)
    assert contents(folder)["odd.tif"][0] == LOST[reason]
    words = reason.removesuffix(", which")
    with pytest.raises(FeedrateError, match=f'"odd.tif" {words}.*train_function.*workload='):
        next(iter(feedrate.Loader(folder, 2, "train")))
    with pytest.raises(Unsupported, match=words):
        recode(table, "png", None, out / "recoded", out / "t")
    assert len(next(iter(feedrate.Loader(folder, 2, as_array)))["image"]) == 2


@pytest.mark.parametrize("reason", LOST)
def test_the_decoder_stops_by_itself_as_it_must_for_a_dataset_of_an_earlier_release(reason):
    with pytest.raises(Unsupported, match=f"{reason}.*train_function"):
        plugins.picture(LOST[reason])


@pytest.mark.parametrize(
    ("data", "reason"),
    [(ADJUSTED["12 bits.png"], "as 12 bits do in 16"), (PLAIN["moving.gif"], "has several frames")],
    ids=["12 bits", "animated"],
)
def test_what_is_adjusted_when_rare_stops_decoding_when_it_is_the_rule(source, out, data, reason):
    write_files(source, {f"{n}.png": data for n in range(3)} | {"a.jpg": jpeg(0)})
    folder = convert(take(source, out, files="*")[0], "tar", out)
    with pytest.raises(FeedrateError, match=f"3 of 4 images: .*{reason}.*train_function"):
        next(iter(feedrate.Loader(folder, 2, "train")))


def clip(source, out, data):
    write_files(source, {f"P0/image_left/{n:06}_left.png": data for n in range(2)})
    (batch,) = feedrate.Loader(convert(take(source, out)[0], "tar", out), 1, "eval")
    return batch["image_left"].numpy()


def test_clips_follow_the_same_rules(source, out):
    frames = clip(source, out, ADJUSTED["black.png"])
    assert (frames[..., :16].max(), frames[..., 16:].min()) == (0, 255)
    with pytest.raises(FeedrateError, match="as 12 bits do in 16"):
        clip(source, out, ADJUSTED["12 bits in colour.png"])


def test_a_run_converts_such_data_and_then_stops_once_before_any_trial(tmp_path, source):
    write_files(source, {f"{n}.tif": LOST["has values from -25 to 0"] for n in range(3)})
    config = ["source=source", "formats=tar", "preset=quick"]
    result = snakemake(tmp_path, config=config, check=False)
    last = result.text.strip().splitlines()[-1]
    assert result.code and "from -25 to 0" in last and "train_function" in last
    assert "Traceback" not in result.text and not [*tmp_path.glob("results/benchmarks/*")]
    assert len(feedrate.open(tmp_path / "results/data/tar")) == 3


def test_an_exported_file_stops_too(source, out):
    write_files(source, {"a.png": ADJUSTED["12 bits.png"]})
    one = subject(convert(scan(source, out)[0], "tar", out), "torch", "eval")
    one.settings["workers"] = 0
    exec(generated.code_of(one), names := {"__name__": "loader"})
    with pytest.raises(names["FeedrateError"], match=r'"a.png".* as 12 bits do in 16'):
        [*names["make_loader"]()]

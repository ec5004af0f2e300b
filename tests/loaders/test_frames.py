"""Our way with a clip's frames, and with a WAV, gives what the libraries give."""

import io
import struct
import zlib
from random import Random

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from feedrate import native
from feedrate.native import build
from feedrate.records.fields import CLIPS, Field, Schema
from feedrate.records.windows import ReadOptions
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.clips.choices import ClipChoice
from feedrate.workloads.clips.native import NativeClips, decode_with_kernel
from feedrate.workloads.clips.pillow import PillowClips
from feedrate.workloads.jitter import STEPS, UNCHANGED, Jitter
from feedrate.workloads.recipes import workload_for
from feedrate.workloads.sound.decoder import decode_plain_wav, decode_sound
from making import encoded, picture, public_data

# A modality's name, and the channels and bytes of its PNG.
FORMS = [("image", 3, 1), ("image", 4, 1), ("depth", 4, 1), ("depth", 1, 2), ("flow", 3, 2)]
FORMS += [("seg", 1, 1), ("seg", 4, 1), ("normal", 3, 1), ("normal", 3, 2)]


def chunk(name, data=b""):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(width=9, height=5, channels=3, size=1, seed=0, extra=b"", interlace=0, spoil=None):
    """Noise under each kind of filter, in many chunks. `spoil` takes the place of compressing."""
    random = np.random.default_rng(seed)
    lines = random.choice([0, 1, 2, 3, 127, 128, 254, 255], (height, 1 + width * channels * size))
    lines[:, 0] = random.integers(5, size=height)
    stream = (spoil or zlib.compress)(lines.astype(np.uint8).tobytes())
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = chunk(b"IHDR", struct.pack(">II5B", width, height, 8 * size, kind, 0, 0, interlace))
    data = b"".join(chunk(b"IDAT", stream[at : at + 50]) for at in range(0, len(stream), 50))
    return b"\x89PNG\r\n\x1a\n" + header + extra + data + chunk(b"IEND")


class Reference(PillowClips):
    """With the jitter in whole steps, in which Pillow's sums are exact, as the kernel's are."""

    def copy_colours(self, image, jitter, flips, target):
        jittered = image.convert("RGB", tuple(n / STEPS for n in jitter.in_steps))
        super().copy_colours(jittered, UNCHANGED, flips, target)


def workload(name, frames, train):
    schema = Schema((Field(name, "bytes", media=("png",)),), content=CLIPS)
    options = ReadOptions(seq_len=frames, jitter="frame")
    return workload_for(schema, options, "train" if train else "eval")


def outcome(decoder, name, files, seed):
    try:
        decoder(workload(name, len(files), seed)).decode(
            [files], Random(seed).random, 0, out := Assembly(1)
        )
    except Exception as error:
        return type(error), str(error).partition(" at 0x")[0]
    return {k: (v.dtype, v.shape, v.array.tobytes()) for k, v in out.outputs().items()}


def assert_alike(name, files, seed=1, taken=None):
    """With the kernel and without; and whether the kernel did the decoding."""
    assert outcome(NativeClips, name, files, seed) == outcome(Reference, name, files, seed)
    if taken is not None:
        (field,), count = workload(name, len(files), seed).inputs, len(files)

        def allocate(_, shape, dtype):
            return np.empty((count, *shape), dtype)

        assert decode_with_kernel(field, files, ClipChoice((UNCHANGED,) * count), allocate) == taken


@pytest.fixture(
    scope="module", params=["as built", pytest.param("without AVX2", marks=pytest.mark.slow)]
)
def kernel(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "without AVX2":
            patch.setenv("CC", "cc -DWITHOUT_AVX2")
            plain = native.Kernel(build.build("frames", tmp_path_factory.mktemp("built")))
            load = native.load
            patch.setattr(native, "load", lambda name: plain if name == "frames" else load(name))
        yield


@settings(max_examples=100)
@given(st.sampled_from(FORMS), st.integers(1, 40), st.integers(1, 40), st.integers(0, 99))
def test_every_plain_png_gives_the_libraries_values(kernel, form, width, height, seed):
    files = [png(width, height, *form[1:], seed + n, chunk(b"sRGB", b"\0")) for n in (0, 1)]
    assert_alike(form[0], files, seed, taken=None if form == ("image", 4, 1) else True)


@pytest.mark.parametrize("alpha", [255, 254])
def test_only_an_opaque_frame_loses_its_alpha_in_the_kernel(kernel, alpha):
    frame = picture(0, (9, 5)).convert("RGBA")
    frame.putpixel((8, 4), (0, 0, 0, alpha))
    assert_alike("image", [encoded(frame, "PNG")], taken=alpha == 255)


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_jpegs_give_pillows_values(kernel, mode, options):
    for seed in range(6):
        pictures = (picture(seed + n).resize((30 + seed, 37)).convert(mode) for n in (0, 1))
        assert_alike("image", [encoded(p, **options) for p in pictures], seed, mode != "CMYK")


@pytest.mark.parametrize("name", ["image", "depth", "flow"])
def test_real_tartanair_frames_give_the_libraries_values(name):
    path = min(public_data("tartanair-v2").glob(f"P000/{name}*/*.png"))
    assert_alike(name, [path.read_bytes()], taken=True)


def flipped_bit(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


ODD = {
    "interlaced": lambda **form: png(interlace=1, **form),
    "transparent": lambda **form: png(extra=chunk(b"tRNS", bytes(6)), **form),
    "bad remark": lambda **form: png(extra=chunk(b"pHYs", b"short"), **form),
    "two runs": lambda **form: png(extra=chunk(b"IDAT") + chunk(b"sRGB", b"\0"), **form),
    "bad CRC": lambda **form: flipped_bit(png(**form), -13),
    "bad Adler": lambda **form: png(spoil=lambda d: flipped_bit(zlib.compress(d), -1), **form),
    "bad filter": lambda **form: png(spoil=lambda d: zlib.compress(b"\5" + d[1:]), **form),
    "too few": lambda **form: png(spoil=lambda d: zlib.compress(d[:-1]), **form),
    "too many": lambda **form: png(spoil=lambda d: zlib.compress(d + d), **form),
    "cut short": lambda **form: png(**form)[:-30],
    "no end": lambda **form: png(**form)[:-12],
    "other size": lambda **form: png(width=10, **form),
    "palette": lambda **_: encoded(picture(0).resize((9, 5)).convert("P"), "PNG"),
    "WebP": lambda **_: encoded(picture(0).resize((9, 5)), "WEBP"),
    "grey JPEG": lambda **_: encoded(picture(0).resize((9, 6)).convert("L")),
    "cut JPEG": lambda **_: encoded(picture(0).resize((9, 5)))[:-9],
    "empty": lambda **_: b"",
}


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize(("name", "channels", "size"), [FORMS[0], FORMS[2], FORMS[4], FORMS[-1]])
def test_an_unusual_or_damaged_frame_is_left_to_the_libraries(name, channels, size, odd):
    plain, other = (make(channels=channels, size=size) for make in (png, ODD[odd]))
    assert_alike(name, [plain, other], taken=False)
    assert_alike(name, [other, plain], taken=False)
    assert_alike(name, [other])


@given(*[st.floats(0.6, 1.4)] * 3, st.floats(-18, 18))
def test_the_jitter_in_steps_is_its_matrix(brightness, contrast, saturation, hue):
    jitter = Jitter(brightness, contrast, saturation, hue)
    assert np.abs(jitter.matrix.ravel() * STEPS - jitter.in_steps).max() < 0.501
    assert np.abs(np.reshape(jitter.in_steps, (3, 4))[:, :3]).max() < 2**15


def wav(channels=1, subtype="PCM_16", **options):
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (99, channels), np.int16)
    soundfile.write(file := io.BytesIO(), values, 8000, subtype, format="WAV", **options)
    return file.getvalue()


def with_list(data):
    rest = data[8:36] + b"LIST\x10\0\0\0INFOISFT\4\0\0\0abc\0" + data[36:]
    return b"RIFF" + struct.pack("<I", len(rest)) + rest


@pytest.mark.parametrize("data", [wav(), wav(2), wav(3), with_list(wav())], ids=len)
def test_a_plain_wav_gives_soundfiles_values(data):
    (wave, rate), (expected, expected_rate) = decode_plain_wav(data), decode_sound(data)
    assert (wave.dtype, wave.tobytes(), rate) == (expected.dtype, expected.tobytes(), expected_rate)


def test_any_other_wav_is_left_to_soundfile():
    others = [wav(subtype=subtype) for subtype in ("PCM_U8", "PCM_24", "FLOAT", "ULAW")]
    others += [wav(endian="BIG"), wav() + b"\0\0", *(wav()[:size] for size in range(len(wav())))]
    others += [flipped_bit(wav(), at) for at in range(44)]
    assert not any(map(decode_plain_wav, others))

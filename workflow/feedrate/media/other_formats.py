"""Formats that feedrate does not read, so that a message can name them."""

import re
from typing import NamedTuple

BY_FUNCTION = (
    "To use them, give a function that yields your samples: source=my_data.py:load "
    "(see Python in docs/sources.md)."
)
_UNPACK = "Unpack them, and give the folder."


class OtherFormat(NamedTuple):
    what: str
    name: str  # a pattern for the end of a path
    start: bytes = b"(?!)"  # and for the first bytes
    advice: str = BY_FUNCTION
    is_data: bool = True  # it holds samples, and is not just found beside them


_FORMATS = (
    OtherFormat(
        "videos in MPEG, WMV, FLV or 3GP",
        r"\.(mpe?g|wmv|flv|mts|3gp)",
        advice="Put them into MP4 or MKV, as with ffmpeg -c copy.",
    ),
    OtherFormat("DICOM files", r"\.(dcm|dicom|ima)|(^|/)DICOMDIR", rb"(?s).{128}DICM"),
    OtherFormat("NIfTI volumes", r"\.nii(\.gz)?", rb"(?s).{344}n[+i]1\0"),
    OtherFormat("NRRD or MetaImage volumes", r"\.(nrrd|mh[ad])", rb"NRRD000"),
    OtherFormat("LMDB databases", r"\.(mdb|lmdb)", rb"(?s).{16}\xde\xc0\xef\xbe"),
    OtherFormat("MosaicML's MDS shards", r"\.mds(\.\w+)?"),
    OtherFormat("FFCV files", r"\.(beton|ffcv)"),
    OtherFormat("Lance tables", r"\.lance"),
    OtherFormat("ArrayRecord files", r"\.array_record(-\d+-of-\d+)?"),
    OtherFormat("GRIB or classic netCDF files", r"\.(grib2?|grb2?)", rb"GRIB|CDF[\1\2\5]"),
    OtherFormat("AAC, Opus, AIFF or SPHERE audio", r"\.(m4a|aac|opus|wma|aiff?|sph|au)"),
    OtherFormat("point clouds or meshes", r"\.(ply|pcd|la[sz]|off|stl|glb)"),
    OtherFormat(
        "whole-slide, raw or EXR pictures", r"\.(svs|ndpi|mrxs|czi|cr[23]|nef|dng|arw|exr)"
    ),
    OtherFormat("PDF files", r"\.pdf", rb"%PDF-", is_data=False),
    OtherFormat("MATLAB files", r"\.mat", rb"MATLAB 5", is_data=False),
    OtherFormat("safetensors files", r"\.safetensors", is_data=False),
    OtherFormat("SQLite databases", r"\.(sqlite3?|db)", rb"SQLite format 3", is_data=False),
    OtherFormat("pickles", r"\.(pkl|pickle|pth?)", is_data=False),
    OtherFormat("spreadsheets", r"\.(xlsx?|xlsm|ods)", advice="Save them as CSV.", is_data=False),
    OtherFormat(
        "zip files", r"\.zip", advice="Give one as the source, or unpack them.", is_data=False
    ),
    OtherFormat(
        "archives in 7z, RAR, xz or bzip2",
        r"\.(7z|rar|xz|bz2|tbz2?|txz|z\d\d)",
        rb"7z\xbc\xaf|Rar!|\xfd7zXZ|BZh\d1AY",
        _UNPACK,
        is_data=False,
    ),
)
_NAMES = re.compile("(?i)" + "|".join(f"(?P<n{n}>{f.name})$" for n, f in enumerate(_FORMATS)))


def by_name(path: str) -> OtherFormat | None:
    match = _NAMES.search(path)
    return _FORMATS[int(str(match.lastgroup)[1:])] if match else None


def by_content(start: bytes) -> OtherFormat | None:
    return next((own for own in _FORMATS if re.match(own.start, start)), None)

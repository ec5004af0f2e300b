"""Published layouts with several candidates for a field, where the files alone do not tell."""

from typing import NamedTuple

from feedrate.sources.pairing.patterns import Patterns


class KnownLayout(NamedTuple):
    name: str
    patterns: Patterns
    unused: str  # a pattern for the files that its users do without


KNOWN_LAYOUTS = (
    KnownLayout(
        "Pascal VOC",
        {
            "image": "{folder}JPEGImages/{name}.*",
            "boxes": "{folder}Annotations/{name}.xml",
            "mask": "{folder}SegmentationClass/{name}.png",
        },
        "**{SegmentationObject*,SegmentationClass?*,AnnotationsVisualization}/**",
    ),
    KnownLayout(
        "Cityscapes",
        {
            "image": "**leftImg8bit/{name}_leftImg8bit.png",
            "mask": "**gtFine/{name}_gtFine_labelIds.png",
        },
        "**_{gtFine,gtCoarse}_*",
    ),
    KnownLayout(
        "KITTI's semantics",
        {"image": "{folder}image_2/{name}.png", "mask": "{folder}semantic/{name}.png"},
        "**{instance,semantic_rgb}/*",
    ),
    KnownLayout(
        "Oxford-IIIT Pet",
        {"image": "{folder}images/{name}.jpg", "mask": "{folder}annotations/trimaps/{name}.png"},
        "**{annotations/xmls/*,annotations/list.txt,.mat}",
    ),
    KnownLayout(
        "DRIVE",
        {"image": "{folder}images/{name}_t*.tif", "mask": "{folder}1st_manual/{name}_manual1.gif"},
        "**{mask,2nd_manual}/*",  # there, "mask" is the camera's field of view
    ),
    KnownLayout(
        "ADE20K's scene parsing",
        {
            "image": "{folder}images/{split}/ADE_{name}.jpg",
            "mask": "{folder}annotations/{split}/ADE_{name}.png",
        },
        "**annotations_{instance,detectron2}/**",
    ),
    KnownLayout(
        "LibriTTS",
        {"audio": "{name}.wav", "text": "{name}.normalized.txt"},
        "**.{original.txt,trans.tsv,book.tsv}",
    ),
)

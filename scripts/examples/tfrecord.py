"""TFRecord shards with the features of TensorFlow's ImageNet, and a vector."""

from pathlib import Path

from examples.pictures import jpeg

SHARDS = ("train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001")
EACH = 32


def make(folder: Path) -> int:
    from tfrecord import TFRecordWriter

    folder.mkdir(parents=True, exist_ok=True)
    for shard, name in enumerate(SHARDS):
        writer = TFRecordWriter(str(folder / f"{name}.tfrecord"))
        for n in range(shard * EACH, (shard + 1) * EACH):
            writer.write(
                {
                    "image/encoded": (jpeg(n), "byte"),
                    "image/class/label": (n % 4, "int"),
                    "image/filename": (b"%06d.jpg" % n, "byte"),
                    "embedding": ([n / 8, n / 4, n / 2], "float"),
                }
            )
        writer.close()
    return len(SHARDS) * EACH

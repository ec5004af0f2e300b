"""Has a release write datasets, an outdir and loader states, and packs them for the tests.

    CHECKOUT/.venv/bin/python tests/released/make.py

The release is the checkout that this Python imports, and the archive is named after its commit.
Only documented commands and classes are used. An archive is made once, and never changed.

| in the archive | holds |
|---|---|
| `notes.json` | each source's records; each dataset's source and order; states and their batches |
| `sources/<name>/` | what `originals.py` wrote |
| `datasets/<name>/<format>/` | the copies |
| `results/` | the outdir of a whole run on the images |
| `exported/<format>+<loader>.py` | what `feedrate loader` printed for that outdir |
| `manual/` | the release's README, docs and configs |
"""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import feedrate

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from released import originals
from released.archives import HERE, HOME, empty_home

CHECKOUT = Path(feedrate.__file__).parents[2]
USUAL = ["files", "tar", "tfrecord", "recordio", "zarr", "tiledb"]
CHUNKED = {"chunk_size": "4KB"}
VARIANTS = {
    "gzip": {"compression": "gzip"},
    "zstd": {"compression": "zstd", **CHUNKED},
    "lz4": {"compression": "lz4"},
    "chunks": CHUNKED,
    "zip": {"store": "zip"},
    "sharded": {"store": "sharded", **CHUNKED},
    "zipzstd": {"store": "zip", "compression": "zstd", **CHUNKED},
    "shardedlz4": {"store": "sharded", "compression": "lz4", **CHUNKED},
}
RECODED = {
    "jpeg": {"formats": ["files", "tar"], "images": "jpeg", "short_side": 24},
    "png": {"formats": ["tfrecord"], "images": "png"},
    "pixels": {"formats": ["recordio", "zarr"], "images": "pixels"},
}
SMALL = {"shard_size": "16KB"}
# By the name of its folder in `datasets/`: the source, and the run's config.
RUNS = {
    "images": ("images", {"formats": [*USUAL, "lmdb", "parquet"], "variants": VARIANTS | RECODED}),
    "arrays": ("arrays", {"formats": [*USUAL, "memmap", "lmdb", "parquet"], "variants": VARIANTS}),
    "clips": ("clips", {"formats": USUAL, "variants": VARIANTS}),
    "audio": ("audio", {"formats": USUAL}),
    "coco": ("coco", {"formats": USUAL}),
    **{
        name: (name, {"formats": ["existing"]})
        for name in ("tar", "tar_gzip", "tfrecord", "recordio")
    },
    # Loose files are copied if the source has none.
    **{
        f"{name}_copied": (name, {"formats": ["files"], "source": f"datasets/{name}/tar"})
        for name in ("images", "clips", "coco")
    },
}
RESULTS = {"formats": ["files", "tar"], "workloads": ["train"], "preset": "quick", "batch_size": 8}
# By name: the dataset and the Loader's arguments. Of 53 samples on two ranks in batches of 13, the
# second rank has a batch less.
RAW = {"batch_size": 13, "workload": "raw"}
LOADERS = {
    "defaults": ("images/tar", {"batch_size": 13}),
    "seed": ("images/recordio", RAW | {"seed": 7}),
    "in order": ("images/tfrecord", RAW | {"shuffle": False}),
    "val": ("images/tar", RAW | {"batch_size": 4, "split": "val", "shuffle": True}),
    "pad": ("images/tar", RAW | {"last_batch": "pad"}),
    "drop": ("images/tar", RAW | {"last_batch": "drop"}),
    "2 ranks": ("images/tar", RAW | {"world_size": 2}),
    "2 ranks, partial": ("images/tar", RAW | {"world_size": 2, "last_batch": "partial"}),
    "2 ranks, pad": ("images/tar", RAW | {"world_size": 2, "last_batch": "pad"}),
    "2 ranks, drop": ("images/tar", RAW | {"world_size": 2, "last_batch": "drop"}),
    "2 ranks, batches of 2": ("images/tar", RAW | {"world_size": 2, "batch_size": 2}),
    "3 ranks": ("images/zarr", RAW | {"world_size": 3, "batch_size": 5}),
    "4 ranks": ("arrays/memmap", RAW | {"world_size": 4}),
    "windows": ("images/tar", RAW | {"batch_size": 8, "shuffle_buffer": 32}),
    "windows, 2 ranks": ("images/tar", RAW | {"shuffle_buffer": 16, "world_size": 2}),
    "direct": ("images/tfrecord", RAW | {"direct": True}),
    "gzip stream": ("images/tar-gzip", RAW),
    "chunks in one window": ("images/zarr-zstd", RAW),
    "chunks": ("images/zarr-zstd", RAW | {"shuffle_buffer": 24}),
    "chunks, 2 ranks": ("arrays/zarr-shardedlz4", RAW | {"shuffle_buffer": 24, "world_size": 2}),
    "tiles": ("images/tiledb-zstd", RAW | {"shuffle_buffer": 24}),
    "clips": ("clips/tar", {"batch_size": 3}),
    "clips, 2 ranks": (
        "clips/zarr",
        {"batch_size": 3, "world_size": 2, "modalities": ["image"], "seq_len": 2},
    ),
    "clips in chunks": ("clips/zarr-zstd", {"batch_size": 2, "seq_len": 3, "shuffle_buffer": 4}),
}


def command(*arguments, cwd=HOME):
    line = [sys.executable, "-P", "-m", "feedrate", *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def run(scratch, config, *targets):
    source = str(HOME / config["source"])
    (file := scratch / "config.json").write_text(json.dumps(SMALL | config | {"source": source}))
    command("run", *targets, "--configfile", file, cwd=scratch)


def write_sources():
    return {
        write.__name__: {
            split: {
                name: {field: originals.described(value) for field, value in record.items()}
                for name, record in records.items()
            }
            for split, records in write(HOME / "sources" / write.__name__).items()
        }
        for write in originals.WRITERS
    }


def write_datasets(scratch):
    for name, (source, config) in RUNS.items():
        places = {"outdir": str(scratch / name), "storage": str(HOME / "datasets" / name)}
        run(scratch, {"source": f"sources/{source}"} | config | places, "convert")


def describe_datasets():
    found = {}
    for path in sorted(HOME.glob("datasets/*/*/dataset.json")):
        folder, manifest = path.parent, json.loads(path.read_text())
        peer = "plugin" in manifest["layout"]
        # All copies of a run have one order, and a peer's does not open by itself.
        opens = folder.with_name("tar") if peer else folder
        found[f"{folder.parent.name}/{folder.name}"] = {
            "source": RUNS[folder.parent.name][0],
            "in_place": "source" in manifest["layout"],
            "peer": peer,
            "recoded": RECODED.get(folder.name.partition("-")[2], {}),
            "classes": manifest["classes"],
            "order": {
                split: [record["name"] for record in feedrate.open(opens, split)]
                for split in manifest["splits"]
            },
        }
    return found


def write_results(scratch):
    run(scratch, RESULTS | {"source": "sources/images", "outdir": str(HOME / "results")})
    (HOME / "exported").mkdir()
    with open(HOME / "results/summary.csv", newline="") as file:
        for pair in {f"{row['format']}+{row['loader']}" for row in csv.DictReader(file)}:
            (HOME / f"exported/{pair}.py").write_text(command("loader", "results", pair))


def record_states(dataset, arguments):
    """Rank 0's state at each point of epoch 1, and the next two passes of every rank from there."""

    def loader(rank):
        ranked = {"rank": rank} if "world_size" in arguments else {}
        return feedrate.Loader(HOME / "datasets" / dataset, **arguments, **ranked)

    def resumed(rank, state):
        (own := loader(rank)).load_state_dict(state)
        return [[batch["index"].tolist() for batch in own] for _ in range(2)]

    (first := loader(0)).set_epoch(1)
    states = [first.state_dict(), *(first.state_dict() for _ in first), first.state_dict()]
    ranks = range(arguments.get("world_size", 1))
    saved = [{"state": s, "passes": [resumed(rank, s) for rank in ranks]} for s in states]
    return {"dataset": dataset, "arguments": arguments, "saved": saved}


def copy_manual():
    for pattern in ("README.md", "docs/*.md", "config/*.*", "config/examples/*"):
        for path in CHECKOUT.glob(pattern):
            copy = HOME / "manual" / path.relative_to(CHECKOUT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def pack(archive, scratch):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    private = [str(CHECKOUT), str(HERE), sys.prefix, str(scratch), f"{Path.home()}/"]
    private += [f'"{socket.gethostname()}"', f",{socket.gethostname()},"]
    for path in filter(Path.is_file, HOME.rglob("*")):
        for text in (text for text in private if text.encode() in path.read_bytes()):
            raise SystemExit(f"{path} holds {text}, which belongs to this machine.")
    with tarfile.open(archive, "x:xz", preset=9) as packed:
        for path in sorted(HOME.iterdir(), key=lambda path: (path.name != "notes.json", path)):
            packed.add(path, path.name, filter=anonymous)


def main():
    git = ["git", "-C", CHECKOUT, "rev-parse", "--short=7", "HEAD"]
    archive = HERE / f"{subprocess.check_output(git, text=True).strip()}.tar.xz"
    if archive.exists():
        raise SystemExit(f"{archive} exists, and an archive is never changed.")
    with empty_home(), tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        os.environ["FEEDRATE_ENVS"] = str(scratch / "peers")
        command("install", "lmdb", "parquet")
        notes = {"sources": write_sources()}
        write_datasets(scratch)
        notes["datasets"] = describe_datasets()
        notes["loaders"] = {name: record_states(*case) for name, case in LOADERS.items()}
        write_results(scratch)
        copy_manual()
        (HOME / "notes.json").write_text(json.dumps(notes))
        pack(archive, scratch)


if __name__ == "__main__":
    main()

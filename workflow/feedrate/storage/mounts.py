"""The file system that a local path is on."""

import os

# Behind these a server or a program keeps a cache of its own.
_SERVED = """nfs cifs smb lustre gpfs beegfs ceph wekafs panfs glusterfs afs dvs pvfs2 9p virtiofs
vboxsf fuse""".split()


def file_system(path: bytes | os.PathLike[str]) -> str:
    import psutil

    real = os.path.realpath(os.fsdecode(path)) + "/"
    mounts = psutil.disk_partitions(all=True)
    above = [mount for mount in mounts if real.startswith(mount.mountpoint.rstrip("/") + "/")]
    # Of two on one folder, the later hides the earlier.
    return max(reversed(above), key=lambda mount: len(mount.mountpoint)).fstype if above else ""


def is_served(kind: str) -> bool:
    """Whether a file system of this kind is on a network, or behind FUSE."""
    return kind.startswith(tuple(_SERVED))

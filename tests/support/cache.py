"""Looks inside a cache, and damages it."""

import os

from support.data import sha256


def blobs(cache):
    return sorted(cache.glob("blobs-v1/*"))


def tables(cache):
    return sorted(cache.glob("tables-v1/*"))


def blob_of(cache, content):
    return cache / "blobs-v1" / sha256(content)


def locks(cache):
    return sorted(cache.glob("locks-v1/*"))


def litter(cache):
    return sorted([*cache.glob("tmp-v1/*"), *locks(cache)])


def assert_sound(cache):
    for blob in blobs(cache):
        assert sha256(blob.read_bytes()) == blob.name, f"{blob} is damaged"


def flip_byte(path, at=None, keep_time=True):
    """Changes one byte in place, as a failing disk would."""
    before = path.stat()
    at = before.st_size // 2 if at is None else at
    path.chmod(0o600)
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1]), at)
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if keep_time else 10**9)))

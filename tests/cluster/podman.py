"""Podman, with all that it keeps in one folder."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest
from support import REPO, data

IMAGE = "localhost/shardfeed:0.1.0"
CONFIG = """
[containers]
pids_limit = 0
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "{runc}"
tmp_dir = "{folder}/tmp"
"""
STORAGE = '[storage]\ndriver = "vfs"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'


@contextlib.contextmanager
def podman_in(folder):
    """Builds our image, and yields a function that builds another."""
    mounts = {"/sys/fs/cgroup": "cgroup2", "/run": "tmpfs", "/dev/shm": "tmpfs"}
    # `podman save` looks for it only in the home folder.
    policy = data.write(folder / ".config/containers/policy.json", '{"default": [{"type": "insecureAcceptAnything"}]}')

    def build(tag, dockerfile, context):
        options = ["--pull=never", "--network=host", f"--signature-policy={policy}", "-f", dockerfile]
        subprocess.run(["podman", "build", *options, "--tag", tag, context], check=True)

    with pytest.MonkeyPatch.context() as patch:
        for variable, text in {"CONTAINERS_CONF": CONFIG, "CONTAINERS_STORAGE_CONF": STORAGE}.items():
            path = data.write(folder / variable, text.format(folder=folder, runc=shutil.which("runc")))
            patch.setenv(variable, str(path))
        patch.setenv("HOME", str(folder))
        for path, kind in mounts.items():
            subprocess.run(["mount", "-t", kind, "none", path], check=True)
        try:
            build(IMAGE, REPO / "deploy/Dockerfile", REPO / "build/image")
            yield build
        finally:
            for name in ("libpod_parent/conmon", "libpod_parent", "podman_probe"):
                with contextlib.suppress(OSError):
                    Path("/sys/fs/cgroup", name).rmdir()
            subprocess.run(["umount", "--lazy", *mounts], check=True)

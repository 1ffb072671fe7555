"""Fixtures for every test: an isolated environment, loopback servers, the command, and real FashionMNIST."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import OUTSIDE_ENV, REPO
from support.command import Command
from support.servers import Hub, Origin

# Settings of the product, of the Hub and the clouds, and of the launchers that it reads ranks from.
HIDDEN_PREFIXES = (
    *("SHARDFEED_", "XDG_", "HF_", "HUGGING_FACE_", "HUGGINGFACE_", "TRANSFORMERS_"),
    *("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "AZURE_", "IDENTITY_", "MSI_"),
    *("SLURM_", "OMPI_", "FLUX_", "PET_", "TORCHELASTIC_", "MASTER_", "PMI_", "MPI_", "DMLC_"),
)
HIDDEN_NAMES = {"RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "JOB_COMPLETION_INDEX"}
HIDDEN_NAMES |= {"STORAGE_URI", "KUBECONFIG", "JAX_PROCESS_ID", "JAX_NUM_PROCESSES", "LOCAL_SIZE"}

# A shell's background job ignores Ctrl-C, and the processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Without bytecode, each of the many processes that import torch would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Tests run side by side, and the threads of several torches would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# With no GPU, Triton runs our kernel on the CPU. It reads this when it is imported.
if not os.path.exists("/dev/nvidiactl"):
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def dead_url():
    """A loopback port that refuses connections: bound, so that nothing else takes it, but not listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="session", autouse=True)
def isolated_session(tmp_path_factory, dead_url):
    """Hides the user's settings and credentials, from fixtures of wider scope too."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(HIDDEN_PREFIXES) or name in HIDDEN_NAMES or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("HF_ENDPOINT", dead_url)
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            patch.setenv(name, dead_url.removeprefix("http://"))
        move_home(patch, tmp_path_factory.mktemp("home"))
        yield


def move_home(patch, home):
    patch.setenv("HOME", str(home))
    patch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    patch.setenv("XDG_RUNTIME_DIR", str(home))
    patch.setenv("HF_HOME", str(home / ".cache/huggingface"))


@pytest.fixture(autouse=True)
def home(isolated_session, tmp_path_factory, monkeypatch):
    """Each test has a home, and so a cache, of its own. It is not inside `tmp_path`."""
    folder = tmp_path_factory.mktemp("home")
    move_home(monkeypatch, folder)
    return folder


@pytest.fixture
def cache_dir(home):
    """Where the command and the Loader keep their cache unless told otherwise."""
    return home / ".cache/shardfeed"


@pytest.fixture
def public_dir():
    """A folder that every user can reach, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def cli(tmp_path):
    """Runs the `shardfeed` command in `tmp_path`."""
    with Command(tmp_path) as command:
        yield command


@pytest.fixture
def make_origin(tmp_path):
    """Starts another origin, on a given folder or an empty one."""
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda folder=None: stack.enter_context(Origin(folder or tmp_path / f"origin-{next(numbers)}"))


@pytest.fixture
def origin(make_origin):
    """An HTTP origin that serves the empty folder `origin.root`."""
    return make_origin()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A fake Hub, with `HF_ENDPOINT` pointing to it."""
    with Hub(tmp_path / "hub") as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.fixture(scope="session")
def fashion_mnist():
    """A folder with the four upstream files. Read it only."""
    folder = REPO / "build/fashion-mnist"
    subprocess.run([sys.executable, REPO / "tools/fashion_mnist.py", folder], env=OUTSIDE_ENV, check=True)
    return folder

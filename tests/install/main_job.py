"""The main job, for a package that was installed outside the checkout."""

from support import REPO

JOB = """
import shardfeed
loader = shardfeed.Loader(batch_size=64, shuffle=True, format="numpy", transforms={"image": shardfeed.Normalize()})
print(sum(int(batch["label"].sum()) for batch in loader), loader.stats()["mode"], shardfeed.__file__)
"""


def newest_wheel(arch):
    return max((REPO / "dist").glob(f"shardfeed-*_{arch}.whl"), key=lambda wheel: wheel.stat().st_mtime)


def run_main_job(cli, origin, command, python, installed_in):
    """Prefetches FashionMNIST, and reads it offline through a daemon."""
    cli.spawn(*command, "prefetch", "fashion-mnist", "--mirror", origin.url, "-o", "manifest.json").finish()
    origin.stop()
    output = cli.spawn(*command, "run", "manifest.json", "--offline", "--", *python, "-c", JOB).finish().stdout
    assert output.startswith(f"270000 daemon {installed_in}")

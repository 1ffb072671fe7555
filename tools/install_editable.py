"""Installs the checkout into the running environment, with the module that `cargo build --workspace` made.

`maturin develop` would do the same, but it picks other crate features and so compiles much of the workspace again.
"""

import shutil
import sys
import sysconfig
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
LAUNCHER = f"#!{sys.executable}\nfrom shardfeed.__main__ import main\n\nraise SystemExit(main())\n"


def main() -> None:
    package = REPO / "python/shardfeed"
    package.mkdir(parents=True, exist_ok=True)
    # Renamed into place, because a running process may have the old module mapped.
    staged = package / "_native.new.so"
    shutil.copy2(REPO / "target/release/libshardfeed_native.so", staged)
    staged.replace(package / "_native.abi3.so")
    Path(sysconfig.get_path("purelib"), "shardfeed.pth").write_text(f"{package.parent}\n")
    command = Path(sysconfig.get_path("scripts"), "shardfeed")
    command.write_text(LAUNCHER)
    command.chmod(0o755)


if __name__ == "__main__":
    main()

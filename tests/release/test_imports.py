"""The check against import circles finds them."""

import sys

import pytest
from support import REPO
from support.data import write_all

CRATE = {"lib.rs": "mod a; mod b; pub use a::A;", "a.rs": "use crate::b::B; pub struct A;", "b.rs": "pub struct B;"}
FOLDERS = {
    "lib.rs": "mod x; mod y;",
    "x/mod.rs": "pub mod one; pub mod two;",
    "x/one.rs": "use crate::y::Y;",
    "x/two.rs": "pub struct Two;",
    "y.rs": "pub struct Y;",
}
PACKAGE = {"__init__.py": "", "a.py": "from p.b import B\nA = 1", "b.py": "B = 1"}


@pytest.mark.parametrize(
    ("place", "files", "closing"),
    [
        ("crates/c/src", CRATE, {"b.rs": "use crate::a::A; pub struct B;"}),
        ("crates/c/src", CRATE, {"b.rs": "pub struct B(crate::A);"}),
        ("crates/c/src", FOLDERS, {"y.rs": "use crate::x::two::Two; pub struct Y;"}),
        ("python/p", PACKAGE, {"b.py": "B = 1\ndef late():\n    from p.a import A"}),
    ],
    ids=["files", "through the root", "folders", "python"],
)
def test_one_more_import_closes_a_circle(cli, tmp_path, place, files, closing):
    check = [sys.executable, REPO / "tools/import_circles.py", tmp_path]
    write_all(tmp_path / place, files)
    cli.spawn(*check).finish()
    write_all(tmp_path / place, closing)
    assert f"import circle in {place}" in cli.spawn(*check).finish(code=1).stderr

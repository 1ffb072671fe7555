"""Fails if the files of a crate, its folders, or the Python package's modules import each other in a circle.

A name counts as imported from the file that defines it, whatever passes it on. A crate's root may import anything.
"""

import ast
import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]
Graph = dict[Module, set[Module]]

# Strings, comments and visibilities may look like imports, and a file's own tests may use anything.
NOT_CODE = re.compile(
    r"""'\\?.'|r#".*?"#|"(?:\\.|[^"\\])*"|//[^\n]*|pub\(in [\w:]+\)|\bmod tests \{.*""",
    re.S,
)
USE = re.compile(r"\buse ([^;]+);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def leaves(tree: str) -> Iterator[tuple[Module, str]]:
    """Each path of a `use` declaration, with the name that it gets."""
    prefixes: list[Module] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + tuple(part for part in written.split("::") if part not in ("", "self"))
        if mark == "{":
            prefixes.append(path)
        elif written:
            yield path, alias or path[-1]
        if mark == "}":
            prefixes.pop()


class Crate:
    def __init__(self, source: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in source.rglob("*.rs"):
            if file.name != "main.rs":
                parts = file.relative_to(source).with_suffix("").parts
                module = parts[:-1] if parts[-1] in ("mod", "lib") else parts
                self.code[module] = NOT_CODE.sub("", file.read_text())
        self.imports = {
            module: [leaf for tree in USE.findall(code) for leaf in leaves(tree)] for module, code in self.code.items()
        }

    def home(self, module: Module, path: Module, seen: tuple[Module, ...] = ()) -> Module | None:
        """The file that defines what `path` means in `module`. None for another crate's."""
        for at, name in enumerate(path):
            passed_on = [known for known, alias in self.imports[module] if alias == name and known[0] != name]
            if name in ("crate", "super"):
                module = () if name == "crate" else module[:-1]
            elif (*module, name) in self.code:
                module = (*module, name)
            elif passed_on and (*module, name) not in seen:
                return self.home(module, passed_on[0] + path[at + 1 :], (*seen, (*module, name)))
            else:
                return module if at > 0 else None
        return module

    def graph(self) -> Graph:
        graph: Graph = {}
        for module, code in self.code.items():
            written = [tuple(path.split("::")) for path in PATH.findall(USE.sub("", code))]
            homes = (self.home(module, path) for path in written + [path for path, _ in self.imports[module]])
            graph[module] = {home for home in homes if home is not None and home != module}
        return graph


def python_graph(package: Path) -> Graph:
    files = {file.relative_to(package.parent).with_suffix("").parts: file for file in package.rglob("*.py*")}
    files = {parts[:-1] if parts[-1] == "__init__" else parts: file for parts, file in files.items()}
    graph: Graph = {module: set() for module, file in files.items() if file.suffix in (".py", ".pyi")}
    for module in graph:
        for node in ast.walk(ast.parse(files[module].read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for path in (tuple(f"{start}{alias.name}".split(".")) for alias in node.names):
                    graph[module] |= {path} if path in graph else {path[:-1]} & graph.keys()
    return graph


def by_folder(graph: Graph) -> Graph:
    """The imports between neighbours, where a folder is one with all that it holds."""
    folded: Graph = defaultdict(set)
    for module, imported in graph.items():
        for other in imported:
            if (fork := next((at for at, (a, b) in enumerate(zip(module, other, strict=False)) if a != b), -1)) >= 0:
                folded[module[: fork + 1]].add(other[: fork + 1])
    return folded


def circles(graph: Graph) -> Iterator[str]:
    graph = {module: set(imported) for module, imported in sorted(graph.items())}
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
        yield " -> ".join("/".join(module) or "lib" for module in circle)
        graph[circle[0]].remove(circle[1])


def main(root: Path) -> int:
    graphs = {source: Crate(source).graph() for source in sorted(root.glob("crates/*/src"))}
    graphs |= {package.parent: python_graph(package.parent) for package in root.glob("python/*/__init__.py")}
    found = {
        f"{place.relative_to(root)}: {circle}"
        for place, graph in graphs.items()
        for circle in [*circles(graph), *circles(by_folder(graph))]
    }
    for circle in sorted(found):
        print(f"import circle in {circle}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parent.parent))

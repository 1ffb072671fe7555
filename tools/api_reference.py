"""Writes docs/api.md from the package's signatures and docstrings. With --check it only compares."""

import ast
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
PACKAGE = REPO / "python/shardfeed"
PAGE = REPO / "docs/api.md"
HEAD = "# Python API\n\n`python tools/api_reference.py` writes this page from the docstrings."
HEAD += " No other name is public,\nbut for `shardfeed.__version__`."
WIDTH = 120

Definition = ast.ClassDef | ast.FunctionDef


def definitions(module: ast.Module) -> dict[str, Definition]:
    return {node.name: node for node in module.body if isinstance(node, Definition)}


def exported(module: ast.Module) -> list[str]:
    assignments = (node for node in module.body if isinstance(node, ast.Assign))
    return list(next(ast.literal_eval(node.value) for node in assignments if ast.unparse(node.targets[0]) == "__all__"))


def parameters(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^self(, )?", "", ast.unparse(function.args))


def class_parameters(node: ast.ClassDef, known: dict[str, Definition]) -> str | None:
    for member in members(node, known):
        if member.name == "__init__":
            return parameters(member)
    fields = [field for field in node.body if isinstance(field, ast.AnnAssign)]
    spelled = [ast.unparse(field.target) + (f"={ast.unparse(field.value)}" if field.value else "") for field in fields]
    return ", ".join(spelled) if node.decorator_list else None


def members(node: ast.ClassDef, known: dict[str, Definition]) -> Iterator[ast.FunctionDef]:
    yield from (member for member in node.body if isinstance(member, ast.FunctionDef))
    for base in (known.get(ast.unparse(name)) for name in node.bases):
        if isinstance(base, ast.ClassDef):
            yield from members(base, known)


def prose(node: Definition) -> str:
    """The docstring, with its arguments as a list."""
    text, _, arguments = (ast.get_docstring(node) or "").partition("\nArgs:\n")
    listed = re.sub(r"^(\S+):", r"- `\1`:", textwrap.dedent(arguments), flags=re.M).replace("\n    ", "\n  ")
    return f"{text.strip()}\n\n{listed}".strip()


def describe(node: Definition, known: dict[str, Definition]) -> Iterator[str]:
    yield f"### {node.name}"
    given = parameters(node) if isinstance(node, ast.FunctionDef) else class_parameters(node, known)
    if given is not None:
        yield "```text\n" + textwrap.fill(f"{node.name}({given})", WIDTH, subsequent_indent="    ") + "\n```"
    yield prose(node)
    for member in members(node, known) if isinstance(node, ast.ClassDef) else ():
        if not member.name.startswith("_") and prose(member):
            is_property = any(ast.unparse(decorator) == "property" for decorator in member.decorator_list)
            call = "" if is_property else f"({parameters(member)})"
            yield f"**`.{member.name}{call}`** {prose(member)}"


def page() -> str:
    modules = {path: ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}
    private = [module for path, module in modules.items() if path.name.startswith("_") or path.parent.name == "_user"]
    known = {name: node for module in private for name, node in definitions(module).items()}
    public = {"shardfeed": modules[PACKAGE / "__init__.py"]}
    public |= {
        f"shardfeed.integrations.{path.stem}": modules[path] for path in sorted(PACKAGE.glob("integrations/[a-z]*.py"))
    }
    parts = [HEAD]
    for title, module in public.items():
        parts.append(f"## {title}")
        for name in exported(module):
            parts += describe((known | definitions(module))[name], known)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("error: docs/api.md is out of date\nhint: run `python tools/api_reference.py`")

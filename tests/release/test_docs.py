"""CI runs the README's commands, and the manual's links lead somewhere."""

import re

import pytest
from support import REPO

README = (REPO / "README.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.S)


def test_ci_runs_the_two_commands():
    commands = [line.split("#")[0].strip() for line in blocks("sh")[0].splitlines()]
    assert commands == ["make demo", "make test"]
    assert set(commands) <= set((REPO / ".ci/run").read_text().splitlines())


@pytest.mark.parametrize(
    "page", [REPO / "README.md", REPO / "CHANGELOG.md", *sorted(REPO.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    assert page.parent == REPO or f"(docs/{page.name})" in README
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

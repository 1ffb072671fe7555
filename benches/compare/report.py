"""Writes the results as Markdown, and the headline ratios as a chart."""

import math
import re
from html import escape

from compare.harness import Result, Suite

Rows = list[list[str]]
# Each suite with its rows of the summary.
Measured = list[tuple[Suite, Rows]]


def table(rows: Rows) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def digits(value: float) -> str:
    """Three significant ones."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def scaled(value: float) -> str:
    power = min(3, max(0, math.floor(math.log10(value) / 3)))
    return digits(value / 1000**power) + ["", "k", "M", "G"][power]


def section_of(page: str, title: str) -> str:
    """A suite's part of the page as it stands, or nothing."""
    found = re.search(rf"^### {re.escape(title)}\n.*?(?=^### |\Z)", page, re.S | re.M)
    return found[0].strip() if found else ""


def ratios(suite: Suite, results: list[Result]) -> Rows:
    pairs = (ratio.sides(results) for ratio in suite.ratios)
    return [[suite.title, ours.name, peer.name, f"{digits(ours.rate / peer.rate)}×"] for ours, peer in pairs]


def ratios_in(page: str, suite: Suite) -> Rows:
    return [line.strip("| ").split(" | ") for line in page.splitlines() if line.startswith(f"| {suite.title} | ")]


def summary(measured: Measured) -> str:
    return table([["Work", "Ratio of", "to", "Measured"], *(row for _, rows in measured for row in rows)])


def section(suite: Suite, results: list[Result]) -> str:
    rows = [["", f"{suite.unit}/s", "Wall s", "Range", "CPU s", "PSS MB"]]
    for result in results:
        walls = sorted(wall for wall, _ in result.times)
        spread = f"{digits(walls[0])}–{digits(walls[-1])}" if len(walls) > 1 else "one run"
        name = {"ours": "**{}**", "limit": "*{}*"}.get(result.role, "{}").format(result.name)
        rows.append(
            [name, scaled(result.rate), digits(result.wall), spread, digits(result.cpu), f"{result.memory / 1e6:,.0f}"]
        )
    return "\n\n".join(filter(None, [f"### {suite.title}", suite.method, table(rows), suite.remarks(results)]))


def chart(measured: Measured) -> str:
    pairs = [pair for suite, rows in measured for pair in zip(suite.ratios, rows, strict=False)]
    bars = [(float(row[3].rstrip("×")), ratio.headline, row[2]) for ratio, row in pairs if ratio.headline]
    left, decade, step = 560, 110, 28
    height, shapes = step * len(bars) + 60, []
    for power in range(4):
        x = left + power * decade
        shapes.append(f'<path d="M{x} 34V{height - 24}" stroke="#ccc"/>')
        shapes.append(f'<text x="{x}" y="{height - 8}" text-anchor="middle" fill="#666">{10**power:,}×</text>')
    for at, (ratio, headline, peer) in enumerate(sorted(bars, reverse=True)):
        y, width = 40 + at * step, max(1, round(decade * math.log10(ratio)))
        label = f'{escape(headline)} <tspan fill="#666">vs {escape(peer)}</tspan>'
        shapes.append(f'<text x="{left - 10}" y="{y + 14}" text-anchor="end">{label}</text>')
        shapes.append(f'<rect x="{left}" y="{y}" width="{width}" height="18" fill="#2b6cb0"/>')
        shapes.append(f'<text x="{left + width + 6}" y="{y + 14}" font-weight="bold">{digits(ratio)}×</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="930" height="{height}" style="font: 13px sans-serif">'
    title = '<text x="12" y="22" font-weight="bold">Times as fast as the strongest peer, on a log scale</text>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', title, *shapes, "</svg>\n"])

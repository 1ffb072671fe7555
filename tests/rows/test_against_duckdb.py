"""Seeded random conditions on tables with nulls keep the rows that DuckDB keeps."""

import datetime
import random

import duckdb
import pyarrow as pa
import pytest

ROWS = 240
WORDS = ["", "en", "EN", "de", "Ärger", "ärger", "a%b", "a_b", "a\\b", "it's", "two\nlines", "数据", "en-GB"]
PATTERNS = ["e%", "%n", "_n", "%", "a\\b", "%r_e%", "__", "two%", "%'%"]
FLOATS = [-2.5, -0.0, 0.0, 0.1, 0.3, 0.5, 1.0, 3.0, 1e9]


def table(rng, typed):
    def column(values, kind):
        return pa.array([None if rng.random() < 0.2 else rng.choice(values) for _ in range(ROWS)], kind)

    def rising(kind):
        """So that row groups differ in their statistics."""
        return pa.array([None if at // 20 == 3 else at // 15 - 4 for at in range(ROWS)], kind)

    meta = [{"lang": lang, "n": n} for lang in ["en", "de", None] for n in [1, 2, None]]
    columns = {
        "id": range(ROWS),
        "a": column(range(-3, 6), pa.int32()),
        "b": rising(pa.int64()),
        "x": column(FLOATS + [float("nan")] * typed, pa.float64()),
        "s": column(WORDS, pa.string()),
        "flag": column([True, False], pa.bool_()),
        "tags": column([[], ["a"], ["a", None, "c"]], pa.list_(pa.string())),
        "meta": column(meta, None),
        "y": rising(pa.float64()),
        "t": column(WORDS, pa.string()),
    }
    if typed:
        days = [datetime.date(2024, 1, 1) + datetime.timedelta(at) for at in range(4)]
        columns |= {"y": column(FLOATS, pa.float32()), "t": columns["t"].dictionary_encode(), "day": column(days, None)}
    return pa.table(columns)


class Conditions:
    def __init__(self, rng, typed):
        self.rng, self.typed = rng, typed

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def one(self, *choices):
        return self.rng.choice(choices)

    def quoted(self, choices=WORDS):
        return "'" + self.one(*choices).replace("'", "''") + "'"

    def literal(self):
        return self.one("0", "1", "2", "-1", "3", "7", "0.1", "0.3", "0.5", "-2.5", "1e0", "3.0")

    def number(self, depth=2):
        if depth == 0 or self.rng.random() < 0.6:
            return self.pick(
                lambda: self.one("a", "b", "x", "y", "meta.n"),
                lambda: self.one("a", "b", "x", "y", f"length({self.text()})", "length(tags)", self.literal()),
            )
        return self.pick(
            lambda: f"({self.number(depth - 1)} {self.one(*'+-*/%')} {self.number(depth - 1)})",
            lambda: f"{self.one('a', 'b')} {self.one(*'+-*/%')} {self.one('a', '2', '0')}",
            lambda: f"(- {self.one('a', 'b', 'x')})",
        )

    def text(self):
        return self.one("s", "t", '"s"', "meta.lang", "meta['lang']", "lower(s)", "LOWER(t)")

    def condition(self, depth=3):
        if depth and self.rng.random() < 0.55:
            left, right = self.condition(depth - 1), self.condition(depth - 1)
            return self.one(f"{left} AND {right}", f"{left} or {right}", f"NOT ({left})", f"({left} OR {right})")
        compare, negate = self.one("=", "!=", "<>", "<", "<=", ">", ">="), self.one("", "NOT ")
        return self.pick(
            lambda: f"{self.number()} {compare} {self.literal()}",
            lambda: f"{self.literal()} {compare} {self.one('b', 'x', 'y')}",
            lambda: f"{self.number()} {compare} {self.number()}",
            lambda: f"{self.text()} {compare} {self.pick(self.quoted, self.text)}",
            lambda: f"{self.number()} {negate}BETWEEN {self.literal()} AND {self.pick(self.literal, self.number)}",
            lambda: f"{self.one('a', 'b', 'x')} {negate}IN (1, {self.literal()}, {self.one('NULL', '2', 'a')})",
            lambda: f"{self.text()} {negate}IN ({self.quoted()}, {self.one('NULL', self.quoted())})",
            lambda: f"{self.text()} {negate}{self.one('LIKE', 'ILIKE')} {self.quoted(PATTERNS)}",
            lambda: f"s {negate}LIKE {self.quoted(['a!%b', 'a!_%', '%!!'])} ESCAPE '!'",
            lambda: f"{self.one('a', 'b', 'x', 's', 't', 'tags', 'meta', 'meta.n', 'flag')} IS {negate}NULL",
            lambda: self.one("flag", "NOT flag", "flag = true", "flag <> FALSE", "NULL", "a = NULL"),
            lambda: f"day {compare} {self.one('', 'DATE ')}'2024-01-02'" if self.typed else "true",
        )


@pytest.mark.parametrize("name", ["rows.parquet", "rows.jsonl"])
def test_random_conditions(write, ids, name):
    rng, typed = random.Random(name), name.endswith("parquet")
    rows = table(rng, typed)
    path = write(name, rows, **{"row_group_size": 20} if typed else {})
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET error_on_division_by_zero = false")
    # Its rewriting of comparisons is not exact for floats.
    database.execute("PRAGMA disable_optimizer; CREATE TABLE stored AS SELECT * FROM rows")
    sizes = set()
    for _ in range(250):
        where = Conditions(rng, typed).condition()
        expected = [id for (id,) in database.execute(f"SELECT id FROM stored WHERE {where} ORDER BY id").fetchall()]
        assert ids(path, where=where) == expected, where
        sizes.add(len(expected))
    assert len(sizes) > 50

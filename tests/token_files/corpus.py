"""The documents and samples that every library is given to write."""

import numpy as np

EOS = 1
# The vocabulary of `support.data.tokenizer_files` is larger.
VOCABULARY = 12
WIDE = 100_000


def documents(count=300, top=VOCABULARY, seed=0):
    """Lists of ids below `top`. Each ends with EOS and has no other, and two are far longer than the rest."""
    rng = np.random.default_rng(seed)
    lengths = [1500 if number in (7, 200) else rng.integers(0, 60) for number in range(count)]
    return [[*rng.integers(2, top, length).tolist(), EOS] for length in lengths]


NUMBERS = ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
MDS_COLUMNS = {name: name for name in ("bytes", "str", "int", "json", "str_int", "str_float", *NUMBERS)}
MDS_COLUMNS |= {"any": "ndarray", "ragged": "ndarray:int32", "tensor": "ndarray:float32:2,3"}


def mds_sample(number):
    return {name: number % 100 for name in NUMBERS} | {
        "bytes": bytes([number % 256]) * (number % 5),
        "str": f"né {number}",
        "int": -number * 2**40,
        "json": {"n": number, "tags": [1, "a", None][: number % 4]},
        "str_int": number - 7,
        "str_float": number / 3,
        "any": np.arange(2 * (number % 3 + 1), dtype=np.float64).reshape(2, -1) + number,
        "ragged": np.arange(number % 300 + 1, dtype=np.int32),
        "tensor": np.full((2, 3), number, np.float32),
    }


def picture(number):
    return np.random.default_rng(number).integers(0, 256, (6, 8, 3), np.uint8)

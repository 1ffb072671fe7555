"""Has each library write the corpus, into the folder that is the argument."""

import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from support.writers import load

from token_files.corpus import EOS, MDS_COLUMNS, WIDE, documents, mds_sample, picture


def megatron(root):
    builder_of = load("megatron.core.datasets.indexed_dataset").IndexedDatasetBuilder

    def write(name, dtype, docs, sentences=1, ends=True):
        (root / name).mkdir()
        builder = builder_of(str(root / name / "corpus.bin"), dtype)
        for doc in docs:
            for sentence in np.array_split(np.array(doc, np.int64), sentences):
                builder.add_item(torch.from_numpy(sentence))
            if ends:
                builder.end_document()
        builder.finalize(str(root / name / "corpus.idx"))

    write("megatron", np.uint16, documents())
    write("megatron-wide", np.int32, documents(top=WIDE))
    write("megatron-sentences", np.int64, documents(), sentences=3)
    write("megatron-unended", np.uint8, documents(), ends=False)
    write("megatron-odd", np.uint16, [[0x8B1F, 8], [], [5], [], []])
    write("megatron-negative", np.int32, [[2, 3], [4, -100], [5]])
    write("megatron-floats", np.float32, [[2, 3]])
    write("megatron-empty", np.uint16, [])


def datatrove(root):
    file_of = load("datatrove.pipeline.tokens.tokenizer").TokenizedFile
    for name, size, docs in [("datatrove", 2, documents()), ("datatrove-wide", 4, documents(top=WIDE))]:
        file = file_of(str(root / name), "corpus.ds", save_final_metadata=True, token_size=size)
        for doc in docs:
            file.write(doc, None)
        file.close()


def olmo(root):
    library = load("olmo_core.data.utils")
    path = root / "olmo/corpus.npy"
    path.parent.mkdir()
    library.write_array_to_disk(np.concatenate(documents(top=WIDE)).astype(np.uint32), path)
    library.write_document_indices(path, dtype=np.uint32, eos_token_id=EOS)


def mds(root):
    writer_of = load("streaming.base.format", bare=["streaming", "streaming.base"]).MDSWriter

    def write(name, columns, samples, **options):
        with writer_of(out=str(root / name), columns=columns, **{"size_limit": 40_000} | options) as writer:
            for sample in samples:
                writer.write(sample)

    for compression in (None, "zstd:7", "gz", "bz2", "br:3", "snappy"):
        write(f"mds-{compression}", MDS_COLUMNS, map(mds_sample, range(300)), compression=compression)
    rows = [{"ids": np.array(doc, np.int32), "raw": np.array(doc, np.int64).tobytes()} for doc in documents()]
    write("mds-tokens", {"ids": "ndarray:int32", "raw": "bytes"}, rows, hashes=["sha256"])
    write("mds-pickled", {"id": "int", "object": "pkl"}, [{"id": 3, "object": {1, 2}}])
    write("mds-decimal", {"price": "str_decimal"}, [{"price": Decimal("0.10")}])
    images = [Image.fromarray(picture(number)) for number in range(4)]
    write("mds-images", {"pil": "pil", "png": "png"}, [{"pil": image, "png": image} for image in images])


if __name__ == "__main__":
    for library in (megatron, datatrove, olmo, mds):
        library(Path(sys.argv[1]))

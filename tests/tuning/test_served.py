"""Every way of batching gives the same from a manifest and through a daemon as from the files."""

import numpy as np
import pytest

import shardfeed
from tuning import chats
from tuning.chats import assistant

CHATS = chats.conversations(60)
PAIRS = [{"chosen": row["messages"], "rejected": [*row["messages"][:-1], assistant("No")]} for row in CHATS]
TEXTS = [{"text": row["messages"][0]["content"]} for row in CHATS]
WAYS = {
    "by length": (CHATS, "sft", {"padding": "longest", "shuffle": shardfeed.ByLength(4, 5)}),
    "preferences": (PAIRS, "preference", {"padding": "longest", "shuffle": True}),
    "a padded tail": (TEXTS, None, {"seq_len": 100, "tail": "pad"}),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_batches_are_the_same(cli, make, save, chat_tokenizer, tmp_path, way):
    rows, task, options = WAYS[way]
    source = save(rows)
    wanted = list(make(source, tokenizer=chat_tokenizer, task=task, cache_dir=tmp_path / "own", **options))
    assert len(wanted) > 2
    cli("prefetch", source, "--tokenizer", chat_tokenizer, *(["--task", task] if task else []), "-o", "m.json")
    cli.start("serve", "m.json", "--offline", "--socket", tmp_path / "s")
    for place in ({"source": tmp_path / "m.json", "offline": True}, {"socket": tmp_path / "s"}):
        np.testing.assert_equal(list(make(**place | options)), wanted)

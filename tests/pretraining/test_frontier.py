"""100 sources, 100,000 shards and 15 trillion tokens on 4,096 ranks, from manifests alone."""

import json

from support import frontier


def test_a_rank_opens_seeks_and_saves_a_small_state(cli, local, tmp_path, tokenizer):
    frontier.write_manifests(tmp_path, cli.prefetch(local("web", 5), "--tokenizer", tokenizer))
    for order in frontier.ORDERS:
        with frontier.open_loader(tmp_path, order) as loader:
            assert "train-00" in frontier.seek_late(loader)
            state = loader.state_dict()
            assert 0.899 < loader.position * frontier.SEQ_LEN / frontier.TOKENS < 0.901
            assert len(json.dumps(state)) < 10_000 and state["version"] == 2
            loader.load_state_dict(state)

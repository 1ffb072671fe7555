"""A Dataset in trainers that know nothing of shardfeed."""

from support import data


def test_each_row_comes_once_on_two_ranks(two_ranks, tmp_path):
    rows = [
        {"text": f"row{at}" + " good" * (1 + at % 3), "prompt": f"row{at}", "chosen": " good", "rejected": " bad"}
        for at in range(24)
    ]
    first, second = two_ranks("dataset_job.py", ROWS=data.write(tmp_path / "rows.jsonl", data.jsonl(rows)))
    assert list(first) == ["Trainer", "SFTTrainer", "DPOTrainer"]
    for trainer in first:
        assert sorted(first[trainer] + second[trainer]) == list(range(24)), trainer

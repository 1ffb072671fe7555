"""Which rank gets which sample, and when."""

import random
import warnings

import pytest

import shardfeed
from loader.streams import indices, side_by_side, world


def test_unshuffled_is_file_order_across_empty_and_uneven_shards(either, numbered):
    batches = list(either(numbered(5, 0, 1, 9)))
    assert [batch["id"].tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14]]
    assert indices(batches) == list(range(15))


def test_a_split_with_no_rows_has_no_steps(make, numbered):
    loader = make(numbered(0), shuffle=True)
    assert (len(loader), list(loader), list(loader)) == (0, [], [])


def test_the_shuffle_is_pinned(make, numbered):
    loader = make(numbered(2, 3), shuffle=True)
    assert indices(loader) == [0, 3, 2, 4, 1]


def test_each_seed_and_epoch_has_an_order_of_its_own(make, numbered):
    loaders = [make(numbered(30, 30), shuffle=True, seed=seed) for seed in (0, 1, -1)]
    orders = [tuple(indices(loader)) for loader in loaders for _ in range(3)]
    assert len(set(orders)) == 9
    assert all(sorted(order) == list(range(60)) for order in orders)


def test_ranks_side_by_side_are_one_stream_at_any_world_and_batch_size(either, numbered):
    source, rng = numbered(40, 3, 58), random.Random(0)
    expected = indices(either(source, shuffle=True))
    for _ in range(6):
        ranks = world(either, source, rng.randint(1, 6), batch_size=rng.randint(1, 30), shuffle=True)
        assert side_by_side(ranks) == expected


@pytest.mark.parametrize(("sizes", "ranks", "batch_size"), [((5,), 2, 2), ((7, 1, 19), 8, 3), ((10_001,), 8, 125)])
def test_all_ranks_take_the_same_steps_and_each_sample_comes_once(make, numbered, sizes, ranks, batch_size):
    loaders = world(make, numbered(*sizes), ranks, batch_size=batch_size, shuffle=True)
    passes = [list(loader) for loader in loaders]
    assert {len(each) for each in [*passes, *loaders]} == {-(-sum(sizes) // (ranks * batch_size))}
    numbers = [number for batches in passes for number in indices(batches)]
    assert sorted(number for number in numbers if number != -1) == list(range(sum(sizes)))
    assert numbers.count(-1) == ranks - sum(sizes) % (ranks * batch_size)


def test_the_last_step_is_spread_evenly_with_the_odd_rows_first(make, numbered):
    last = [indices(list(loader)[-1:]) for loader in world(make, numbered(12 + 7), 3)]
    assert last == [[12, 13, 14], [15, 16], [17, 18]]


def test_filler_repeats_the_steps_first_sample_and_is_flagged(make, numbered):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ranks = world(make, numbered(14), 3, shuffle=True)
        first, _, filler = (list(loader)[-1] for loader in ranks)
    assert (filler["id"].tolist(), filler["index"].tolist()) == (first["id"].tolist(), [-1])
    assert [loader.valid_rows for loader in ranks] == [1, 1, 0]


def test_filler_warns_once_unless_index_is_on(make, numbered):
    loader = make(numbered(9), rank=1, world_size=2, index=False)
    with pytest.warns(UserWarning, match="filler") as caught:
        list(loader), list(loader)
    assert [warning.filename for warning in caught] == [__file__]


def test_drop_last_omits_the_short_step(make, numbered):
    ranks = world(make, numbered(23), 2, drop_last=True)
    assert (len(ranks[0]), side_by_side(ranks), ranks[1].epoch) == (2, list(range(16)), 1)


def test_drop_last_raises_if_no_step_is_left(make, numbered):
    with pytest.raises(shardfeed.UsageError, match="drop_last"):
        len(make(numbered(7), rank=0, world_size=2, drop_last=True))


def test_replicas_of_a_data_parallel_rank_get_the_same_batches_without_the_others(either, numbered):
    first, second = (either(numbered(50), rank=1, world_size=3, shuffle=True) for _ in range(2))
    assert indices(first) == indices(second) != []

"""Passes, epochs and seeking."""

import pytest

import shardfeed
from loader.streams import indices


@pytest.fixture
def loader(make, numbered):
    return make(numbered(10, 10), shuffle=True)


@pytest.fixture
def epochs(make, numbered):
    reference = make(numbered(10, 10), shuffle=True)
    return [indices(reference) for _ in range(4)]


def test_a_pass_finishes_when_its_last_batch_is_delivered(loader, epochs):
    assert indices(loader, steps=len(loader)) == epochs[0]
    assert indices(loader) == epochs[1]


def test_an_unfinished_pass_starts_afresh(loader, epochs):
    assert indices(loader, steps=4) == epochs[0][:16]
    assert indices(loader) == epochs[0]


def test_set_epoch_chooses_the_order_and_later_passes_count_on(loader, epochs):
    loader.set_epoch(2)
    assert [indices(loader), indices(loader)] == epochs[2:]
    loader.sampler.set_epoch(1)
    assert indices(loader) == epochs[1]
    loader.set_epoch(1)
    assert indices(loader) == epochs[1]


def test_set_epoch_applies_to_an_iterator_that_has_not_started(loader, epochs):
    batches = iter(loader)
    loader.set_epoch(3)
    assert indices(batches) == epochs[3]


def test_a_new_iterator_ends_the_old_one(loader, epochs):
    old = iter(loader)
    next(old)
    new = iter(loader)
    assert list(old) == []
    del old
    assert indices(new) == epochs[0]


def test_a_finished_iterator_stays_finished(loader):
    batches = iter(loader)
    assert len(list(batches)) == 5
    assert list(batches) == []


def test_an_iterator_outlives_its_loader(numbered):
    assert indices(iter(shardfeed.Loader(numbered(9), batch_size=2, format="numpy", index=True))) == list(range(9))


def test_only_the_first_pass_after_a_seek_starts_there(loader, epochs):
    loader.seek(2)
    assert len(loader) == 5
    assert indices(loader, steps=1) == epochs[0][8:12]
    assert indices(loader) == epochs[0]


def test_seek_skips_a_range_of_steps(loader, epochs):
    loader.set_epoch(1)
    batches = iter(loader)
    next(batches)
    loader.seek(3)
    assert list(batches) == []
    assert [indices(loader), indices(loader)] == [epochs[1][12:], epochs[2]]


@pytest.mark.parametrize("step", [-1, 6, 1.5])
def test_seek_outside_the_epoch_is_refused(loader, step):
    with pytest.raises(shardfeed.UsageError, match="step"):
        loader.seek(step)

"""Random sources, weights, phases, world sizes and resume points, through real Loaders."""

import json
import random
import warnings
from collections import Counter

import pytest

from pretraining.corpus import ranks, source_of, steps
from shardfeed import Mix, Streamed, Windowed

GLOBAL_BATCH, STEPS = 12, 30
SIZES = [1, 2, 3, 4, 6]


def random_run(seed, local):
    rng = random.Random(seed)
    lanes = rng.choice(SIZES)
    sizes = {}
    for name in "abcd"[: rng.randint(2, 4)]:
        sizes[name] = [rng.choice([0, 1, rng.randint(2, 40)]) for _ in range(lanes + rng.randint(0, 5))]
        sizes[name][0] += 1
    paths = {name: local(name, *each) for name, each in sizes.items()}

    def weights(names):
        return {paths[name]: rng.random() + 0.05 for name in names}

    shuffle = [True, Windowed(rng.randint(1, 3), lanes), Streamed(rng.randint(1, 3), lanes)][seed % 3]
    limits = None if isinstance(shuffle, Streamed) else {paths["a"]: rng.randint(1, 3)}
    mix = Mix(weights(sizes), max_passes=limits)
    mix = mix.then(weights(list(sizes)[1:]), at=rng.randint(0, 100), ramp=rng.choice([0, 150]))
    return rng, sizes, mix, weights, {"shuffle": shuffle, "seed": seed}


@pytest.mark.parametrize("seed", range(24))
def test_a_resumed_and_reweighted_stream_equals_the_unbroken_one(make, local, seed):
    rng, sizes, mix, weights, options = random_run(seed, local)
    is_streamed = isinstance(options["shuffle"], Streamed)
    first = ranks(make, mix, rng.choice(SIZES), GLOBAL_BATCH, **options)
    seen = steps(first, rng.randint(0, STEPS))
    state = json.loads(json.dumps(first[0].state_dict()))
    assert all(loader.state_dict() == state for loader in first)
    assert first[0].position == sum(map(len, seen))

    later = mix.then(weights(sizes), at=max(first[0].position, 100), ramp=rng.choice([0, 50]))
    resumed = ranks(make, later, rng.choice(SIZES), GLOBAL_BATCH, **options)
    hints = [loader.lane_state() for loader in first] if is_streamed and seed % 2 else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Streamed has no hints" if hints is None else "nothing")
        for loader in resumed:
            loader.load_state_dict(state, lanes=hints)
        seen += steps(resumed, STEPS)
    assert seen == steps(ranks(make, later, 1, GLOBAL_BATCH, **options), len(seen))

    counts = Counter()
    for step in [] if is_streamed else seen:
        counts.update(step)
        for name, each in sizes.items():
            own = [count for row, count in counts.items() if source_of(row) == name]
            assert max(own, default=0) - (min(own) if len(own) == sum(each) else 0) <= 1

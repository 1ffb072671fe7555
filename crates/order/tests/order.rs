#![allow(clippy::unwrap_used)]

use shardfeed_order::{Cursor, Permutation, Position, Steps, Stream};

fn head(len: u64, seed: u64, epoch: u64) -> Vec<u64> {
    let permutation = Permutation::new(len, seed, epoch);
    (0..len.min(8)).map(|position| permutation.get(position)).collect()
}

/// Saved states depend on these numbers. A change here needs a new order version.
#[test]
fn the_shuffle_is_pinned() {
    let actual = [
        head(5, 0, 0),
        head(60_000, 0, 0),
        head(60_000, 0, 1),
        head(60_000, 1, 0),
        head(10_000_000_000, u64::MAX, 7),
    ];
    let pinned: [&[u64]; 5] = [
        &[0, 3, 2, 4, 1],
        &[28177, 42834, 23684, 26734, 4157, 11203, 2216, 41359],
        &[24087, 18689, 43212, 50988, 11688, 27729, 51973, 14819],
        &[30293, 3823, 25422, 18633, 21845, 42507, 44881, 9534],
        &[
            4270717060, 4758608019, 3063120139, 8079262, 2704881175, 9298129105, 4810544277, 1838096169,
        ],
    ];
    assert_eq!(actual, pinned);
}

#[test]
fn a_shuffle_is_a_bijection() {
    let mut rng = fastrand::Rng::with_seed(1);
    let random = std::iter::repeat_with(|| fastrand::Rng::with_seed(rng.u64(..)).u64(1..5000)).take(200);
    for (seed, len) in [1, 2, 255, 256, 257, 511, 512, 513, 65_536, 65_537]
        .into_iter()
        .chain(random)
        .enumerate()
    {
        let permutation = Permutation::new(len, seed as u64, len % 3);
        let mut samples: Vec<u64> = (0..len).map(|position| permutation.get(position)).collect();
        assert_eq!(permutation.get_all(len / 3..len), samples[len as usize / 3..]);
        samples.sort_unstable();
        assert!(samples.into_iter().eq(0..len), "len {len}, seed {seed}");
    }
}

fn chi_square(counts: &[u64]) -> f64 {
    let expected = counts.iter().sum::<u64>() as f64 / counts.len() as f64;
    counts
        .iter()
        .map(|count| (*count as f64 - expected).powi(2) / expected)
        .sum()
}

#[test]
fn every_order_of_a_tiny_dataset_is_equally_likely() {
    let mut counts = std::collections::BTreeMap::<Vec<u64>, u64>::new();
    for epoch in 0..12_000 {
        *counts.entry(head(4, 0, epoch)).or_default() += 1;
    }
    assert_eq!(counts.len(), 24);
    // 49.7 is the 0.1% point for 23 degrees of freedom.
    assert!(chi_square(&counts.into_values().collect::<Vec<_>>()) < 49.7);
}

#[test]
fn neighbouring_positions_get_unrelated_samples() {
    let (len, permutation) = (60_000, Permutation::new(60_000, 3, 0));
    let mut pairs = [0; 100];
    for position in 1..len {
        pairs[(permutation.get(position - 1) * 10 / len * 10 + permutation.get(position) * 10 / len) as usize] += 1;
    }
    // 126.1 is the 0.1% point for 81 degrees of freedom.
    assert!(chi_square(&pairs) < 126.1);
}

#[test]
fn ranks_side_by_side_are_one_stream_from_any_offset() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let (samples, batch, world) = (rng.u64(0..300), rng.u64(1..12), rng.u64(1..10));
        let drop_last = rng.bool() && samples >= batch * world;
        let ranks: Vec<Steps> = (0..world)
            .map(|rank| Steps::new(samples, batch, rank, world, drop_last).unwrap())
            .collect();
        let start = rng.u64(0..=samples);
        let (mut offset, mut stream, mut steps) = (start, Vec::new(), 0);
        while let Some(first) = ranks[0].share(offset) {
            let mut sizes = Vec::new();
            for share in ranks.iter().map(|rank| rank.share(offset).unwrap()) {
                assert_eq!(share.next_offset, first.next_offset);
                sizes.push(if share.filler {
                    0
                } else {
                    share.positions.end - share.positions.start
                });
                if share.filler {
                    assert_eq!(share.positions, offset..offset + 1);
                } else {
                    stream.extend(share.positions);
                }
            }
            assert!(
                sizes.is_sorted_by(|a, b| a >= b) && sizes[0] - sizes[sizes.len() - 1] <= 1,
                "{sizes:?}"
            );
            (offset, steps) = (first.next_offset, steps + 1);
        }
        let end = if drop_last {
            samples - (samples - start) % (batch * world)
        } else {
            samples
        };
        assert!(stream.into_iter().eq(start..end));
        assert!(
            ranks
                .iter()
                .all(|rank| rank.share(offset).is_none() && rank.remaining(start) == steps)
        );
    }
}

#[test]
fn drop_last_with_no_step_left_is_refused() {
    assert!(Steps::new(7, 4, 0, 2, true).unwrap_err().message.contains("drop_last"));
}

fn cursor(seed: u64) -> Cursor {
    Cursor::new(Stream {
        fingerprint: "f".into(),
        samples: 10,
        shuffle: true,
        seed,
        ..Stream::default()
    })
}

fn restored_after(stop: impl Fn(&mut Cursor)) -> Cursor {
    let (mut before, mut after) = (cursor(0), cursor(0));
    before.set_epoch(3);
    before.begin_pass();
    stop(&mut before);
    after.restore(&before.state()).unwrap();
    after
}

#[test]
fn only_the_first_pass_after_a_restore_keeps_the_position() {
    let mut cursor = restored_after(|cursor| cursor.advance(4));
    cursor.set_epoch(3);
    cursor.begin_pass();
    assert_eq!(cursor.current(), Some(Position { epoch: 3, offset: 4 }));
    cursor.begin_pass();
    assert_eq!(cursor.current(), Some(Position { epoch: 3, offset: 0 }));
}

#[test]
fn a_finished_epoch_resumes_with_the_next_unless_asked_for_by_number() {
    let mut cursor = restored_after(Cursor::finish_pass);
    assert_eq!(cursor.upcoming(), Position { epoch: 4, offset: 0 });
    cursor.set_epoch(3);
    assert_eq!(cursor.upcoming(), Position { epoch: 3, offset: 10 });
}

#[test]
fn a_state_from_another_stream_is_refused_with_both_values() {
    let message = cursor(1).restore(&cursor(2).state()).unwrap_err().message;
    assert!(message.contains("seed is 2 in the state and 1 here"), "{message}");
}

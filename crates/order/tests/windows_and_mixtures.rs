#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use shardfeed_order::{Layout, Mixture, SampleRng, Steps, Windowing};

/// Each step's samples, with the ranks side by side.
fn windowed_steps(sizes: &[u64], windowing: Windowing, epoch: u64, batch: u64, world: u64) -> Vec<Vec<(usize, u64)>> {
    let (layout, first) = (
        Layout::new(sizes, windowing, Some(7), epoch),
        Steps::new(sizes.iter().sum(), batch, 0, world, false),
    );
    let (first, mut offset, mut steps) = (first.unwrap(), 0, Vec::new());
    while let Some(share) = first.share(offset) {
        let shares = (0..world)
            .map(|rank| first.of_rank(rank).share(offset).unwrap())
            .filter(|share| !share.filler);
        let parts = shares.flat_map(|share| windowing.parts(offset, &share));
        steps.push(parts.flat_map(|(lane, places)| layout.samples(lane, &places)).collect());
        offset = share.next_offset;
    }
    steps
}

/// Saved states depend on these numbers. A change here needs a new order version.
#[test]
fn windows_mixtures_and_dice_are_pinned() {
    let windowed = windowed_steps(&[5, 0, 3, 4, 6], Windowing { shards: 2, lanes: 2 }, 1, 3, 2);
    let mixed = Mixture::new(&[0.5, 0.3, 0.2], vec![4, 100, 7], Some(50))
        .unwrap()
        .draw(Some(7), 1, 0..10);
    let mut rng = SampleRng::new(7, 1, 2, 3);
    let rolls = [(); 3].map(|()| (rng.roll() * 1e6) as u32);
    assert_eq!(
        windowed,
        [
            [(4, 1), (4, 5), (4, 0), (2, 0), (2, 2), (3, 3)],
            [(4, 2), (3, 0), (3, 2), (2, 1), (0, 0), (0, 2)],
            [(3, 1), (4, 3), (4, 4), (0, 4), (0, 3), (0, 1)]
        ]
    );
    assert_eq!(
        mixed,
        [
            (0, 3),
            (1, 36),
            (0, 2),
            (2, 4),
            (0, 0),
            (1, 68),
            (0, 3),
            (2, 5),
            (0, 2),
            (1, 65)
        ]
    );
    assert_eq!(rolls, [135206, 48669, 716108]);
}

#[test]
fn a_windowed_epoch_gives_each_sample_once_in_the_same_steps_at_any_world_size() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let sizes: Vec<u64> = (0..rng.u64(1..12)).map(|_| rng.u64(0..20)).collect();
        let windowing = Windowing {
            shards: rng.u64(1..5),
            lanes: [1, 2, 3, 4, 6, 12][rng.usize(..6)],
        };
        let (epoch, world) = (rng.u64(..4), [1, 2, 3, 4, 6, 12][rng.usize(..6)]);
        let steps = windowed_steps(&sizes, windowing, epoch, 12 / world, world);
        assert_eq!(steps, windowed_steps(&sizes, windowing, epoch, 12, 1));
        let mut seen = steps.concat();
        seen.sort_unstable();
        let all = sizes
            .iter()
            .enumerate()
            .flat_map(|(shard, size)| (0..*size).map(move |row| (shard, row)));
        assert!(seen.into_iter().eq(all), "{sizes:?} {windowing:?}");
    }
}

#[test]
fn a_window_reads_only_the_shards_that_it_names() {
    let layout = Layout::new(&[10; 25], Windowing { shards: 4, lanes: 2 }, Some(0), 0);
    for (lane, place) in (0..2).flat_map(|lane| (0..125).map(move |place| (lane, place..place + 1))) {
        let shards = layout.shards_of(layout.windows(lane, &place).start);
        assert!(shards.len() <= 4 && shards.contains(&layout.samples(lane, &place)[0].0));
    }
    let shards_of_lane = |lane| {
        layout
            .samples(lane, &(0..125))
            .into_iter()
            .map(|(shard, _)| shard)
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(shards_of_lane(0).intersection(&shards_of_lane(1)).count(), 1);
}

#[test]
fn a_mixture_is_never_more_than_a_few_samples_off_and_can_start_anywhere() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..100 {
        let weights: Vec<f64> = (0..rng.usize(1..17)).map(|_| rng.f64().powi(3) + 1e-4).collect();
        let mixture = Mixture::new(&weights, weights.iter().map(|_| rng.u64(1..50)).collect(), Some(1000)).unwrap();
        let (epoch, from) = (rng.u64(..), rng.u64(..1000));
        let drawn = mixture.draw(Some(1), epoch, 0..1000);
        assert_eq!(mixture.draw(Some(1), epoch, from..1000), drawn[from as usize..]);
        let (sum, mut counts) = (weights.iter().sum::<f64>(), vec![0.0; weights.len()]);
        for (at, (source, _)) in drawn.into_iter().enumerate() {
            counts[source] += 1.0;
            assert!(
                counts
                    .iter()
                    .zip(&weights)
                    .all(|(count, weight)| (count - (at + 1) as f64 * weight / sum).abs() < 3.0)
            );
        }
    }
}

#[test]
fn each_source_is_drawn_in_whole_passes_across_epochs() {
    let mixture = Mixture::new(&[1.0, 2.0], vec![7, 1000], Some(10)).unwrap();
    let drawn = (0..21).flat_map(|epoch| mixture.draw(Some(0), epoch, 0..10));
    let small: Vec<u64> = drawn
        .filter(|(source, _)| *source == 0)
        .map(|(_, sample)| sample)
        .collect();
    assert_eq!(small.len(), 70);
    assert!(
        small
            .chunks(7)
            .all(|pass| pass.iter().copied().collect::<BTreeSet<_>>().into_iter().eq(0..7))
    );
    assert!(small.chunks(7).collect::<BTreeSet<_>>().len() > 7);
}

//! Mixtures with phases and limits, under every order that takes them, on random sources.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fastrand::Rng;
use shardfeed_manifest::{Extent, MixPlan, Phase};
use shardfeed_order::{Chosen, Mixture, OrderConfig, Position, ShardSizes, Step, Steps, Uncounted, Windowing};

/// Its source, shard and row, and its pass.
type Sample = (usize, usize, u64, u64);

#[derive(Debug, Clone)]
struct Case {
    shards: Vec<Vec<u64>>,
    config: OrderConfig,
    is_counted: bool,
}

const GLOBAL_BATCH: u64 = 12;
const DIVISORS: [u64; 6] = [1, 2, 3, 4, 6, 12];

fn random_plan(rng: &mut Rng, sources: usize, has_limits: bool) -> MixPlan {
    let mut weights = |count: usize, may_leave: bool| {
        let weight = |at| {
            if may_leave && at + 1 < count && rng.u8(..4) == 0 {
                0.0
            } else {
                rng.f64().powi(2) + 0.01
            }
        };
        (0..count).map(weight).collect::<Vec<f64>>()
    };
    let mut plan = MixPlan {
        weights: weights(sources.div_ceil(2), false),
        ..MixPlan::default()
    };
    let later = [weights(sources.div_ceil(2), true), weights(sources, true)];
    let mut at = 0;
    for weights in later {
        at += rng.u64(..200);
        plan.phases.push(Phase {
            weights,
            at: Extent::Samples(at),
            ramp: Extent::Samples([0, rng.u64(..400)][rng.usize(..2)]),
        });
    }
    plan.max_passes = (0..sources)
        .map(|_| (has_limits && rng.u8(..4) > 0).then(|| rng.u64(1..4)))
        .collect();
    plan
}

fn random_case(rng: &mut Rng, lanes: u64, has_limits: bool) -> Case {
    let source = |rng: &mut Rng| {
        let mut sizes: Vec<u64> = (0..lanes + rng.u64(..9))
            .map(|_| [0, rng.u64(1..4), rng.u64(..30)][rng.usize(..3)])
            .collect();
        sizes[0] += 1;
        sizes
    };
    let shards: Vec<_> = (0..rng.usize(1..6)).map(|_| source(rng)).collect();
    let config = OrderConfig {
        shuffle: true,
        seed: rng.u64(..),
        mix: Some(random_plan(rng, shards.len(), has_limits)),
        ..OrderConfig::default()
    };
    Case {
        shards,
        config,
        is_counted: true,
    }
}

impl Case {
    fn open(&self) -> Chosen {
        let sizes = |(source, sizes): (usize, &Vec<u64>)| match self.is_counted {
            true => ShardSizes::new(source, sizes.iter().copied()),
            false => ShardSizes::uncounted(source, sizes.len()),
        };
        self.config
            .choose(self.shards.iter().enumerate().map(sizes).collect(), None)
            .unwrap()
    }

    /// One rank's samples, and the shards that it had to count for them. All are among the tables that it demands.
    fn read(&self, chosen: &Chosen, step: &Step) -> (Vec<Sample>, Vec<(usize, usize)>) {
        let mut counted = Vec::new();
        let picks = loop {
            let tables = match chosen.order.picks(step) {
                Ok(picks) => break picks,
                Err(Uncounted(tables)) => tables,
            };
            for table in tables {
                let streamed = chosen.streamed.as_ref().unwrap();
                streamed.learn(table, self.shards[table.source][table.shard]).unwrap();
                counted.push((table.source, table.shard));
            }
        };
        let demand = chosen.order.demand(step);
        assert!(
            picks.iter().all(|pick| demand.now.contains(&pick.table)),
            "{self:?} {step:?}"
        );
        let samples = picks
            .iter()
            .map(|pick| (pick.table.source, pick.table.shard, pick.row, pick.repeat));
        (samples.collect(), counted)
    }

    /// Up to so many steps from `position` on, each with its position and all ranks' samples.
    fn steps(&self, mut position: Position, world: u64, most: usize) -> Vec<(Position, Vec<Sample>)> {
        let ranks: Vec<Chosen> = (0..world).map(|_| self.open()).collect();
        let order = &ranks[0].order;
        let whole = Steps::new(order.samples(), GLOBAL_BATCH / world, 0, world, false).unwrap();
        let mut steps = Vec::new();
        while steps.len() < most && order.samples_in(position.epoch) > 0 {
            let of_epoch = whole.of_samples(order.samples_in(position.epoch));
            let Some(first) = of_epoch.share(position.offset) else {
                position = Position {
                    epoch: position.epoch + 1,
                    offset: 0,
                };
                continue;
            };
            let shares = (0..world).map(|rank| (rank, of_epoch.of_rank(rank).share(position.offset).unwrap()));
            let read = |(rank, share)| self.read(&ranks[rank as usize], &Step { position, share }).0;
            steps.push((
                position,
                shares.filter(|(_, share)| !share.filler).flat_map(read).collect(),
            ));
            position.offset = first.next_offset;
        }
        steps
    }

    fn assert_resumes_anywhere(&self, rng: &mut Rng, whole: &[(Position, Vec<Sample>)]) {
        let from = rng.usize(..=whole.len());
        if let Some((position, _)) = whole.get(from) {
            let resumed = self.steps(*position, DIVISORS[rng.usize(..6)], whole.len() - from);
            assert_eq!(resumed, whole[from..], "{self:?}");
        }
    }

    fn assert_a_new_phase_keeps_the_past(&self, rng: &mut Rng, whole: &[(Position, Vec<Sample>)]) {
        let mut other = self.clone();
        let plan = other.config.mix.as_mut().unwrap();
        let Extent::Samples(earliest) = plan.phases[1].at else {
            unreachable!()
        };
        let at = earliest + rng.u64(..200);
        plan.phases.push(Phase {
            weights: self.shards.iter().map(|_| rng.f64() + 0.01).collect(),
            at: Extent::Samples(at),
            ramp: Extent::Samples(rng.u64(..50)),
        });
        let mut reached = 0;
        let is_before = |(_, samples): &&(Position, Vec<Sample>)| {
            reached += samples.len() as u64;
            reached <= at
        };
        let past = whole.iter().take_while(is_before).count();
        assert_eq!(other.steps(Position::default(), 1, past), whole[..past], "{other:?}");
    }

    /// After each step, no sample has come twice more often than another of its source, or more than `max_passes`.
    fn assert_whole_passes(&self, steps: &[(Position, Vec<Sample>)]) {
        let plan = self.config.mix.as_ref().unwrap();
        let rows = |sizes: &Vec<u64>| sizes.iter().map(|size| vec![0u64; *size as usize]).collect::<Vec<_>>();
        let mut seen: Vec<_> = self.shards.iter().map(rows).collect();
        for (_, samples) in steps {
            samples
                .iter()
                .for_each(|(source, shard, row, _)| seen[*source][*shard][*row as usize] += 1);
            for (source, counts) in seen.iter().enumerate() {
                let counts: BTreeSet<u64> = counts.iter().flatten().copied().collect();
                let most = *counts.last().unwrap();
                assert!(most - counts.first().unwrap() <= 1, "{self:?}");
                assert!(plan.max_passes_of(source).is_none_or(|limit| most <= limit), "{self:?}");
            }
        }
    }
}

#[test]
fn a_mixture_resumes_anywhere_keeps_its_past_and_draws_whole_passes_with_or_without_windows() {
    let mut rng = Rng::with_seed(1);
    for round in 0..400 {
        let lanes = DIVISORS[rng.usize(..6)];
        let mut case = random_case(&mut rng, 1, round % 3 > 0);
        case.config.windowed = (round % 2 == 0).then_some(Windowing {
            shards: rng.u64(1..4),
            lanes,
        });
        let whole = case.steps(Position::default(), 1, 70);
        case.assert_whole_passes(&whole);
        case.assert_resumes_anywhere(&mut rng, &whole);
        case.assert_a_new_phase_keeps_the_past(&mut rng, &whole);
    }
}

#[test]
fn a_stream_whose_sources_all_have_limits_ends_when_each_sample_has_come_that_often() {
    let mut rng = Rng::with_seed(2);
    for round in 0..200 {
        let mut case = random_case(&mut rng, 1, true);
        let plan = MixPlan {
            weights: case.shards.iter().map(|_| rng.f64() + 0.01).collect(),
            max_passes: case.shards.iter().map(|_| Some(rng.u64(1..4))).collect(),
            ..MixPlan::default()
        };
        case.config.mix = Some(plan.clone());
        case.config.windowed = (round % 2 == 0).then_some(Windowing {
            shards: 2,
            lanes: DIVISORS[rng.usize(..6)],
        });
        let steps = case.steps(Position::default(), DIVISORS[rng.usize(..6)], usize::MAX);
        case.assert_whole_passes(&steps);
        let owed = |(at, sizes): (usize, &Vec<u64>)| sizes.iter().sum::<u64>() * plan.max_passes[at].unwrap();
        let given: usize = steps.iter().map(|(_, samples)| samples.len()).sum();
        assert_eq!(given as u64, case.shards.iter().enumerate().map(owed).sum::<u64>());
    }
}

#[test]
fn a_ramp_climbs_in_a_hundred_stairs_and_a_phase_starts_a_schedule_of_its_own() {
    let then = |at, ramp| MixPlan {
        weights: vec![1.0],
        phases: vec![Phase {
            weights: vec![0.0, 3.0, 1.0],
            at: Extent::Samples(at),
            ramp: Extent::Samples(ramp),
        }],
        ..MixPlan::default()
    };
    let sources = |mixture: Mixture, positions| {
        mixture
            .draw(None, 0, positions)
            .into_iter()
            .map(|(source, _)| source)
            .collect::<Vec<_>>()
    };
    let sizes = vec![1 << 40; 3];
    let ramped = sources(
        Mixture::planned(&then(77, 40_000), sizes.clone(), None, 1).unwrap(),
        77..40_077,
    );
    for (stair, drawn) in ramped.chunks(400).enumerate() {
        let first = drawn.iter().filter(|source| **source == 0).count();
        assert!(first.abs_diff(400 - 4 * (stair + 1)) <= 1, "{stair} {first}");
    }
    let abrupt = sources(Mixture::planned(&then(77, 0), sizes, None, 1).unwrap(), 77..177);
    let alone = sources(Mixture::new(&[3.0, 1.0], vec![1 << 40; 2], None).unwrap(), 0..100);
    assert!(abrupt.into_iter().eq(alone.into_iter().map(|source| source + 1)));
}

#[test]
fn a_rank_of_a_windowed_mixture_stays_with_its_own_shards_across_epochs() {
    let mut case = random_case(&mut Rng::with_seed(3), 1, false);
    case.shards = vec![vec![12; 40], vec![12; 40]];
    case.config.windowed = Some(Windowing { shards: 2, lanes: 4 });
    case.config.mix = Some(MixPlan {
        weights: vec![1.0, 1.0],
        epoch_size: Some(97),
        ..MixPlan::default()
    });
    let steps = case.steps(Position::default(), 4, 80);
    let full = steps.iter().filter(|(_, samples)| samples.len() == 12);
    let first_rank: HashSet<_> = full
        .flat_map(|(_, samples)| &samples[..3])
        .map(|sample| (sample.0, sample.1))
        .collect();
    assert_eq!(first_rank.len(), 20);
}

#[test]
fn a_streamed_mixture_is_the_same_counted_or_not_and_repeats_nothing_in_a_pass() {
    let mut rng = Rng::with_seed(4);
    for round in 0..300 {
        let lanes = DIVISORS[rng.usize(..6)];
        let mut case = random_case(&mut rng, lanes, round % 3 == 0);
        case.config.streamed = Some(Windowing {
            shards: rng.u64(1..4),
            lanes,
        });
        let whole = case.steps(Position::default(), 1, 70);
        case.is_counted = round % 3 == 0;
        case.assert_resumes_anywhere(&mut rng, &whole);
        case.assert_a_new_phase_keeps_the_past(&mut rng, &whole);
        let mut seen = HashSet::new();
        let mut passes: BTreeMap<(usize, usize), u64> = BTreeMap::new();
        let plan = case.config.mix.as_ref().unwrap();
        for (_, samples) in &whole {
            assert_eq!(samples.len() as u64 % lanes, 0);
            for (at, sample @ (source, _, _, pass)) in samples.iter().enumerate() {
                assert!(seen.insert(*sample), "{case:?}");
                assert!(plan.max_passes_of(*source).is_none_or(|limit| *pass < limit));
                let lane = at / (samples.len() / lanes as usize);
                assert!(passes.insert((lane, *source), *pass) <= Some(*pass));
            }
        }
        // A pass that all lanes have left behind has had every sample.
        for (source, sizes) in case.shards.iter().enumerate() {
            let done = (0..lanes as usize)
                .map(|lane| passes.get(&(lane, source)).copied().unwrap_or(0))
                .min()
                .unwrap();
            let given = seen
                .iter()
                .filter(|sample| sample.0 == source && sample.3 < done)
                .count();
            assert_eq!(given as u64, done * sizes.iter().sum::<u64>(), "{case:?}");
        }
    }
}

#[test]
fn with_hints_a_resume_counts_only_the_shards_that_it_demands_or_reads() {
    let mut rng = Rng::with_seed(5);
    for _ in 0..100 {
        let mut case = random_case(&mut rng, 4, false);
        case.shards.iter_mut().for_each(|sizes| *sizes = vec![9; 400]);
        case.config.streamed = Some(Windowing { shards: 2, lanes: 4 });
        case.is_counted = false;
        let steps = Steps::new(1 << 40, 12, 0, 1, false).unwrap();
        let step = |number: u64| Step {
            position: Position {
                epoch: 0,
                offset: 12 * number,
            },
            share: steps.share(12 * number).unwrap(),
        };
        let [first, resumed] = [case.open(), case.open()];
        let stop = rng.u64(20..60);
        let mut left: BTreeMap<(usize, usize), u64> = BTreeMap::new();
        for (source, shard, ..) in (0..stop).flat_map(|number| case.read(&first, &step(number)).0) {
            *left.entry((source, shard)).or_insert(9) -= 1;
        }
        let streamed = resumed.streamed.as_ref().unwrap();
        assert!(streamed.must_recount(step(stop).position, steps));
        let mut unfinished = HashSet::new();
        for cursor in first.streamed.as_ref().unwrap().cursors(step(stop).position, steps) {
            streamed.hint(cursor.lane, cursor.source, cursor.mark);
            let window = || cursor.shards[..2].iter().map(|shard| (cursor.source, *shard));
            assert!(window().any(|shard| left.get(&shard) != Some(&0)));
            unfinished.extend(window());
        }
        assert!(!streamed.must_recount(step(stop).position, steps));
        for number in stop..stop + 20 {
            let (samples, counted) = case.read(&resumed, &step(number));
            assert_eq!(samples, case.read(&first, &step(number)).0);
            assert!(
                counted
                    .iter()
                    .all(|shard| unfinished.contains(shard) || !left.contains_key(shard))
            );
        }
    }
}

/// Saved states depend on these numbers. A change here needs a new order version.
#[test]
fn phases_windowed_mixtures_and_streams_are_pinned() {
    let mut case = random_case(&mut Rng::with_seed(6), 2, false);
    case.shards = vec![vec![3, 0, 5, 2], vec![4, 4, 1]];
    case.config.seed = 7;
    case.config.mix = Some(MixPlan {
        weights: vec![1.0],
        phases: vec![Phase {
            weights: vec![1.0, 2.0],
            at: Extent::Samples(3),
            ramp: Extent::Samples(8),
        }],
        max_passes: vec![None, Some(1)],
        ..MixPlan::default()
    });
    let windowing = Some(Windowing { shards: 2, lanes: 2 });
    let shown = [(None, None), (windowing, None), (None, windowing)].map(|(windowed, streamed)| {
        case.config.windowed = windowed;
        case.config.streamed = streamed;
        let samples = case
            .steps(Position::default(), 1, 2)
            .into_iter()
            .flat_map(|(_, samples)| samples);
        samples
            .map(|(source, shard, row, _)| format!("{source}{shard}{row} "))
            .collect::<String>()
    });
    assert_eq!(
        shown,
        [
            "031 030 000 022 024 023 020 021 002 001 023 111 110 021 103 112 030 113 100 020 ",
            "000 030 002 102 100 024 022 023 110 112 120 031 103 101 021 111 020 113 001 023 ",
            "002 030 000 112 102 103 023 021 024 022 020 022 031 111 101 001 113 100 120 030 021 023 031 024 "
        ]
    );
}

//! Which tables a rank needs now and next, when it cannot keep them all. File order is one lane of one-shard windows.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use shardfeed_order::{Layout, Steps, Windowing};

use crate::dataset::Dataset;
use crate::{Step, lock};

/// The epoch that is ending, the one that begins, and the one after it.
const LAYOUTS_KEPT: usize = 3;

/// An epoch, and a window of its layout.
type Window = (u64, usize);

pub(crate) struct Horizon {
    windowing: Windowing,
    seed: Option<u64>,
    sizes: Vec<u64>,
    layouts: Mutex<Vec<Arc<Layout>>>,
    /// The windows that were last announced.
    announced: Mutex<Vec<Window>>,
}

impl Horizon {
    pub(crate) fn new(dataset: &Dataset, windowing: Windowing, seed: Option<u64>) -> Self {
        Self { windowing, seed, sizes: dataset.sizes(), layouts: Mutex::default(), announced: Mutex::default() }
    }

    pub(crate) fn in_file_order(dataset: &Dataset) -> Self {
        Self::new(dataset, Windowing { shards: 1, lanes: 1 }, None)
    }

    fn layout(&self, epoch: u64) -> Arc<Layout> {
        let mut layouts = lock(&self.layouts);
        if let Some(layout) = layouts.iter().find(|layout| layout.epoch() == epoch) {
            return layout.clone();
        }
        layouts.truncate(LAYOUTS_KEPT - 1);
        layouts.insert(0, Arc::new(Layout::new(&self.sizes, self.windowing, self.seed, epoch)));
        layouts[0].clone()
    }

    fn parts(&self, step: &Step) -> Vec<(u64, Range<u64>)> {
        self.windowing.parts(step.position.offset, &step.share)
    }

    /// The step's samples, each as a shard and a number within it.
    pub(crate) fn samples(&self, step: &Step) -> Vec<(usize, u64)> {
        let layout = self.layout(step.position.epoch);
        self.parts(step).iter().flat_map(|(lane, places)| layout.samples(*lane, places)).collect()
    }

    /// The windows that the step reads, and for each lane where that is just one, the window after it.
    fn windows(&self, step: &Step) -> (Vec<Window>, Vec<Window>) {
        let (epoch, mut current, mut next) = (step.position.epoch, Vec::new(), Vec::new());
        let (layout, following) = (self.layout(epoch), epoch.wrapping_add(1));
        for (lane, places) in self.parts(step) {
            let windows = layout.windows(lane, &places);
            next.extend((windows.len() == 1).then(|| match layout.continues(lane, windows.start) {
                true => (epoch, windows.end),
                false => (following, self.layout(following).windows(lane, &(0..1)).start),
            }));
            current.extend(windows.map(|window| (epoch, window)));
        }
        (current, next)
    }

    /// Whether the tables that are kept at `step` are enough for `later`.
    pub(crate) fn covers(&self, step: &Step, later: &Step) -> bool {
        let (current, next) = self.windows(step);
        self.windows(later).0.iter().all(|window| current.contains(window) || next.contains(window))
    }

    /// Lets go of the tables behind `step`, and has those ahead prepared. The first window gets all the bandwidth.
    pub(crate) fn reach(&self, dataset: &Dataset, step: &Step, under_way: bool) {
        let (current, next) = self.windows(step);
        let kept = [&current[..], &next].concat();
        let (wanted, mut announced) = (if under_way { &kept } else { &current }, lock(&self.announced));
        if *announced == *wanted {
            return;
        }
        announced.clone_from(wanted);
        let shards = |windows: &[Window]| -> Vec<usize> {
            windows.iter().flat_map(|(epoch, window)| self.layout(*epoch).shards_of(*window).to_vec()).collect()
        };
        dataset.keep_only(&shards(&kept).into_iter().collect());
        dataset.announce(shards(wanted).into_iter());
    }

    /// How many tables the ranks of one node need at once.
    pub(crate) fn tables_needed(&self, steps: Steps, ranks: Range<u64>) -> usize {
        let parts = |offset: u64| {
            let shares = ranks.clone().filter_map(move |rank| steps.of_rank(rank).share(offset));
            shares.flat_map(move |share| self.windowing.parts(offset, &share))
        };
        let own: HashSet<u64> = parts(0).map(|(lane, _)| lane).collect();
        // The last step joins the lanes' remainders, so a few of its rows may be other lanes'.
        let last = steps.remaining(0).saturating_sub(1) * steps.global_batch();
        let foreign = parts(last).filter(|(lane, _)| !own.contains(lane));
        let foreign: u64 = foreign.map(|(_, places)| (places.end - places.start).min(self.windowing.shards)).sum();
        let filled = self.sizes.iter().filter(|size| **size > 0).count() as u64;
        let window = (self.sizes.iter().sum::<u64>() / filled.max(1)).saturating_mul(self.windowing.shards).max(1);
        let longest = parts(0).map(|(_, places)| places.end - places.start).max().unwrap_or(1);
        let in_each_lane = (longest.div_ceil(window) + 1).saturating_mul(self.windowing.shards);
        in_each_lane.saturating_mul(own.len() as u64).saturating_add(foreign).min(filled) as usize
    }
}

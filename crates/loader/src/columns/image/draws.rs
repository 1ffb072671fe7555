//! Which random numbers the steps of an image get.

use shardfeed_image::Draws;
use shardfeed_order::SampleRng;

/// For the steps that follow a view's callables, by the number of their run.
pub(super) fn of_later_run(of_view: &SampleRng, run: usize) -> SampleRng {
    of_view.branch("later").branch(&run.to_string())
}

pub(super) fn with_draws<T>(mut geometry: SampleRng, work: impl FnOnce(&mut Draws) -> T) -> T {
    let mut appearance = geometry.branch("appearance");
    work(&mut Draws {
        geometry: &mut || geometry.roll(),
        appearance: &mut || appearance.roll(),
    })
}

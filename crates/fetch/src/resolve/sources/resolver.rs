//! What every kind of source does.

use shardfeed_error::Result;

use crate::resolve::context::ListContext;
use crate::resolve::listing::Listing;

pub(super) trait Resolver {
    /// Whether the source is of this kind. It asks no server.
    fn claims(&self, source: &str) -> bool;

    /// Whether several sources of this kind can make one dataset.
    fn joins(&self) -> bool {
        false
    }

    /// It claims all of `sources`. It finds their files, downloads none, and ends with `ListContext::arrange`.
    fn list(&self, cx: &ListContext, sources: &[String]) -> Result<Listing>;
}

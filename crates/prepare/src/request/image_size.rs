//! The option `image_size`, which a manifest or a daemon pins.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::ImageSizes;

use super::options::Options;
use super::restated::differs;

const OPTION: &str = "image_size";

pub(crate) fn parse(options: &Options) -> Result<ImageSizes> {
    let mut sizes = ImageSizes::new();
    for text in options.all(OPTION) {
        let pair = text
            .rsplit_once('=')
            .and_then(|(column, side)| Some((column, side.trim().parse().ok()?)));
        let Some((column, side)) = pair.filter(|(column, _)| !column.is_empty()) else {
            return Err(Error::usage(format!(
                "`{:.80}` is not a value for {OPTION}",
                text.escape_debug().to_string()
            ))
            .with_hint(
                "give a column and a side from 1 to 65535, as in --image-size jpg=256 or image_size={\"jpg\": 256}",
            ));
        };
        if sizes.insert(column.to_owned(), side).is_some_and(|other| other != side) {
            return Err(Error::usage(format!("{OPTION} gives `{column}` two sizes")));
        }
    }
    Ok(sizes)
}

/// What is `asked` for may only repeat what `holder` has pinned.
pub(crate) fn require_same(asked: &ImageSizes, pinned: &ImageSizes, holder: &str) -> Result<()> {
    if asked.is_empty() || asked == pinned {
        return Ok(());
    }
    let values = [asked, pinned].map(|sizes| Some(format!("{sizes:?}")));
    Err(differs(OPTION, OPTION, values, holder))
}

/// Takes the option out if it repeats what is pinned, and refuses it otherwise.
pub(crate) fn drop_restated(options: &mut Options, pinned: &ImageSizes, holder: &str) -> Result<()> {
    require_same(&parse(options)?, pinned, holder)?;
    options.remove(OPTION);
    Ok(())
}

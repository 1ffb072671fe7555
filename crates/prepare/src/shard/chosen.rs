//! Settles `where` and `holdout` for a listing: checks them as far as its columns are known, and adds the new splits.

use std::collections::{HashMap, HashSet};

use shardfeed_condition::Condition;
use shardfeed_decode::folders_may_match;
use shardfeed_error::{Error, Result};
use shardfeed_fetch::{Listing, Selection, find_split};
use shardfeed_manifest::{Choice, Column, Decision, Manifest, group_shards, partitions};

use crate::request::{DatasetSpec, choice};

/// What to list: a split that is yet to be carved has the files of the rest.
pub(crate) fn chosen_selection(spec: &DatasetSpec) -> Selection {
    let is_carved = |name: &String| spec.choice.holdout.contains_key(name);
    let mut selection = spec.selection.clone();
    if spec.manifest.is_none() && selection.splits.iter().any(is_carved) {
        selection.splits.retain(|name| !is_carved(name));
        if !selection
            .splits
            .iter()
            .any(|given| given.split('=').next() == Some(Choice::REST))
        {
            selection.splits.push(Choice::REST.to_owned());
        }
    }
    selection
}

/// A manifest that has chosen no rows may be narrowed into a new one.
pub(super) fn settle(spec: &DatasetSpec, listing: &mut Listing) -> Result<Choice> {
    let asked = &spec.choice;
    listing
        .manifest
        .iter()
        .try_for_each(|manifest| choice::check_against(asked, manifest))?;
    if let Some(pinned) = listing
        .manifest
        .as_ref()
        .map(|it| &it.recipe.choice)
        .filter(|pinned| !pinned.is_empty() || spec.must_repeat_manifest)
    {
        choice::require_same(asked, pinned, "the manifest")?;
        return Ok(pinned.clone());
    }
    if asked.is_empty() {
        return Ok(Choice::default());
    }
    if asked.holdout.is_empty() && !asked.holdout_key.is_empty() {
        return Err(Error::usage("holdout_key needs a holdout").with_hint("add one, such as validation=0.05"));
    }
    if let Some(columns) = declared_columns(spec, listing) {
        choice::check_columns(asked, &columns, &format!("`{}`", listing.source))?;
    }
    prune(asked, listing)?;
    carve(asked, listing)?;
    Ok(asked.clone())
}

/// They hold only for the files that the card names, read as it says.
fn declared_columns(spec: &DatasetSpec, listing: &Listing) -> Option<Vec<Column>> {
    let has_own_files = spec.selection.splits.iter().any(|given| given.contains('='));
    let is_as_declared = spec.reading.is_empty() && listing.card.columns.is_none() && !has_own_files;
    let mut columns = listing.card.features.clone().filter(|_| is_as_declared)?;
    for (key, _) in listing
        .splits
        .values()
        .flatten()
        .flat_map(|file| partitions(&file.name))
    {
        if !columns.iter().any(|column| column.name == key) {
            columns.push(Column::new(key, ""));
        }
    }
    Some(columns)
}

/// Leaves out the files whose `key=value` folders rule out all their rows. A split keeps one, to tell its columns.
fn prune(choice: &Choice, listing: &mut Listing) -> Result<()> {
    let Some(condition) = choice.condition.as_deref().map(Condition::parse).transpose()? else {
        return Ok(());
    };
    let pinned = listing
        .manifest
        .as_ref()
        .map(|manifest| manifest.recipe.table_schema.clone());
    let table_schema = pinned.as_ref().unwrap_or(&listing.card.table_schema);
    let folder_of = |name: &str| name.rsplit_once('/').unwrap_or_default().0.to_owned();
    for (split, files) in &mut listing.splits {
        let mut may_match = HashMap::new();
        for file in &*files {
            let ask =
                || partitions(&file.name).next().is_none() || folders_may_match(&condition, &file.name, table_schema);
            may_match.entry(folder_of(&file.name)).or_insert_with(ask);
        }
        let all = files.len();
        if may_match.values().any(|may| *may) {
            files.retain(|file| may_match[&folder_of(&file.name)]);
        } else if let Some(first) = group_shards(files.iter().map(|file| file.name.as_str())).first() {
            *files = first.all().map(|at| files[at].clone()).collect();
        }
        if files.len() == all {
            continue;
        }
        listing.decisions.push(Decision {
            text: format!(
                "`where` skips {} of the {all} files of {split} by their folders",
                all - files.len()
            ),
            is_plain: true,
        });
        if let Some(pinned) = listing
            .manifest
            .as_mut()
            .and_then(|manifest| manifest.splits.get_mut(split))
        {
            let kept: HashSet<&String> = files.iter().map(|file| &file.name).collect();
            pinned.files.retain(|file| kept.contains(&file.name));
            pinned.add_up();
        }
    }
    Ok(())
}

fn carve(choice: &Choice, listing: &mut Listing) -> Result<()> {
    if choice.holdout.is_empty() {
        return Ok(());
    }
    let find = |name: &str| find_split(name, listing.splits.keys(), &listing.source).map(str::to_owned);
    let rest = find(Choice::REST);
    let rest = rest.ok_or_else(|| Manifest::no_such_split(Choice::REST, listing.splits.keys()).within("holdout"))?;
    if let Some(existing) = choice
        .holdout
        .keys()
        .filter_map(|name| find(name))
        .find(|existing| *existing != rest)
    {
        return Err(
            Error::usage(format!("holdout cannot make a split that exists already: `{existing}`"))
                .with_hint("use that split, or give the new one another name"),
        );
    }
    let files = listing.splits.remove(&rest).unwrap_or_default();
    listing
        .splits
        .extend(choice.holdout.keys().map(|name| (name.clone(), files.clone())));
    listing.splits.insert(Choice::REST.to_owned(), files);
    Ok(())
}

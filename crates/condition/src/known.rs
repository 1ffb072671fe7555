//! Whether a condition can be met by a row of which only some columns are known.

use arrow_array::Array;

use crate::evaluate::Evaluation;
use crate::tree::{Junction, Node, Term};

/// Whether `node` may come to `wanted`. `known` has one row.
pub(crate) fn may_be(known: &Evaluation, node: &Node, wanted: bool) -> bool {
    match &node.term {
        Term::Not(inner) => may_be(known, inner, !wanted),
        Term::Join(junction, parts) if (*junction == Junction::And) == wanted => {
            parts.iter().all(|part| may_be(known, part, wanted))
        }
        Term::Join(_, parts) => parts.iter().any(|part| may_be(known, part, wanted)),
        // A fault is left for the file's own rows to report.
        _ if is_known(known, node) => known
            .truth(node)
            .map_or(true, |truth| truth.is_valid(0) && truth.value(0) == wanted),
        _ => true,
    }
}

fn is_known(known: &Evaluation, node: &Node) -> bool {
    match &node.term {
        Term::Column(path) => known.columns.contains_key(&**path),
        _ => node.children().into_iter().all(|child| is_known(known, child)),
    }
}

//! The narrowest type that holds every value of two columns unchanged.

use crate::Column;

const BIG_INT: &str = Column::BIG_INT;
const MAX_DIGITS: i32 = 38;
/// From coarse to fine.
const UNITS: [&str; 4] = ["s", "ms", "us", "ns"];

pub(crate) fn common_kind(a: &Column, b: &Column) -> Option<String> {
    if a.kind == b.kind {
        return Some(a.kind.clone());
    }
    let is_list = a.is_list() && b.is_list();
    let a = a.values();
    let b = b.values();
    let both = |holds: fn(&Column) -> bool| holds(a) && holds(b);
    let kind = match (a.integer(), b.integer()) {
        _ if a.kind == b.kind && a.fields.is_empty() && b.fields.is_empty() => &a.kind,
        (Some((a_signed, a_bits)), Some((b_signed, b_bits))) => {
            let negative = a.evidence.negative || b.evidence.negative;
            match a_bits.max(b_bits) {
                128 => BIG_INT,
                bits if a_signed == b_signed => return Some(format!("{}int{bits}", if a_signed { "" } else { "u" })),
                _ if a.kind != "uint64" && b.kind != "uint64" => "int64",
                _ if negative => BIG_INT,
                _ => "uint64",
            }
        }
        _ if is_list => "list",
        _ if both(|c| c.is_float() || c.integer().is_some() && c.evidence.wide.is_none()) => "float64",
        _ if both(|c| c.kind.contains("string") || c.evidence.spelled) => "string",
        _ if both(|c| c.kind.contains("binary")) => "binary",
        _ if both(|c| c.kind.starts_with("date")) => "date64",
        _ if both(|c| c.kind.starts_with("Time")) => "Time64(ns)",
        _ => {
            return common_timestamp(a, b)
                .or_else(|| common_duration(a, b))
                .or_else(|| common_decimal(a, b));
        }
    };
    Some(kind.to_owned())
}

fn arguments<'a>(column: &'a Column, name: &str) -> Option<&'a str> {
    column.kind.strip_prefix(name)?.strip_prefix('(')?.strip_suffix(')')
}

/// The finer unit, unless that cannot reach a far date and the coarser one loses nothing.
fn common_unit(columns: [(&Column, &str); 2]) -> Option<&'static str> {
    // Arrow's own names for durations spell it so.
    let rank = |unit: &str| UNITS.iter().position(|known| *known == unit.replace('µ', "u"));
    let finest = rank(columns[0].1)?.max(rank(columns[1].1)?);
    if UNITS[finest] != "ns" || columns.iter().all(|(column, _)| column.evidence.wide.is_none()) {
        return Some(UNITS[finest]);
    }
    columns
        .iter()
        .all(|(column, unit)| *unit != "ns" || column.evidence.whole_microseconds)
        .then_some("us")
}

fn common_timestamp(a: &Column, b: &Column) -> Option<String> {
    let parts = |column| arguments(column, "timestamp").map(|text| text.split_once(", ").unwrap_or((text, "")));
    let (a_unit, a_zone) = parts(a)?;
    let (b_unit, b_zone) = parts(b)?;
    let unit = common_unit([(a, a_unit), (b, b_unit)])?;
    match (a_zone, b_zone) {
        ("", "") => Some(format!("timestamp({unit})")),
        // A time with no zone is no instant.
        ("", _) | (_, "") => None,
        _ => Some(format!(
            "timestamp({unit}, {})",
            if a_zone == b_zone { a_zone } else { "UTC" }
        )),
    }
}

fn common_duration(a: &Column, b: &Column) -> Option<String> {
    let unit = common_unit([(a, arguments(a, "Duration")?), (b, arguments(b, "Duration")?)])?;
    Some(format!("Duration({})", unit.replace('u', "µ")))
}

fn common_decimal(a: &Column, b: &Column) -> Option<String> {
    // The digits before the point, and after it.
    let digits = |column: &Column| -> Option<(i32, i32)> {
        let Some(text) = ["decimal128", "Decimal32", "Decimal64"]
            .iter()
            .find_map(|name| arguments(column, name))
        else {
            return column
                .integer()
                .map(|(_, bits)| ((f64::from(bits) * 2f64.log10()).ceil() as i32, 0));
        };
        let (precision, scale) = text.split_once(", ")?;
        let scale: i32 = scale.parse().ok()?;
        Some((precision.parse::<i32>().ok()?.checked_sub(scale)?, scale))
    };
    let (a_whole, a_scale) = digits(a)?;
    let (b_whole, b_scale) = digits(b)?;
    let scale = a_scale.max(b_scale);
    let precision = a_whole.max(b_whole).checked_add(scale)?;
    (precision <= MAX_DIGITS).then(|| format!("decimal128({precision}, {scale})"))
}

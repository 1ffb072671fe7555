//! SQL's operators and functions, by Arrow's kernels. Their inputs have plain types, and any null gives null.

use std::sync::Arc;

use arrow_arith::numeric;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, StringArray};
use arrow_ord::cmp;
use arrow_schema::{ArrowError, DataType};

use crate::tree::{Arithmetic, Case, Comparison, Function, Set};
use crate::values::{MAX_DIGITS, Values, common_type};

/// Why an operation cannot be done.
pub(crate) enum Misfit {
    Types(String),
    Values(ArrowError),
}

impl From<ArrowError> for Misfit {
    fn from(cause: ArrowError) -> Self {
        Self::Values(cause)
    }
}

type Outcome = Result<Values, Misfit>;

fn of_both(left: &Values, right: &Values, array: ArrayRef) -> Values {
    Values {
        is_constant: left.is_constant && right.is_constant,
        ..Values::new(array)
    }
}

pub(crate) fn compare(comparison: Comparison, left: &Values, right: &Values) -> Outcome {
    if left.kind().is_null() || right.kind().is_null() {
        return Ok(Values::null());
    }
    let is_text = |values: &Values| values.is_spelled || *values.kind() == DataType::Utf8;
    let as_text = matches!(comparison, Comparison::Equal | Comparison::Unequal) && is_text(left) && is_text(right);
    let Some(kind) = common_type(left.kind(), right.kind()).or(as_text.then_some(DataType::Utf8)) else {
        return Err(Misfit::Types(format!(
            "{} cannot be compared with {}",
            left.describe(),
            right.describe()
        )));
    };
    let left = comparable(left, &kind)?;
    let right = comparable(right, &kind)?;
    let kernel = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::Unequal => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::AtMost => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::AtLeast => cmp::gt_eq,
    };
    Ok(of_both(&left, &right, Arc::new(kernel(&left, &right)?)))
}

/// Arrow orders floats by their bits. In SQL the zeros are equal, and every NaN is the largest number.
fn comparable(values: &Values, kind: &DataType) -> Result<Values, ArrowError> {
    let values = values.cast(kind)?;
    if !kind.is_floating() {
        return Ok(values);
    }
    let floats = values.cast(&DataType::Float64)?.array;
    let settle = |value: f64| if value.is_nan() { f64::NAN.abs() } else { value + 0.0 };
    Ok(values.with(Arc::new(
        floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(settle),
    )))
}

/// `None` if the values have another type than the set.
pub(crate) fn look_up(values: &Values, set: &Set) -> Option<Values> {
    let found = match set {
        Set::Integers(set) => BooleanArray::from_unary(values.array.as_primitive_opt::<Int64Type>()?, |value| {
            set.contains(&value)
        }),
        Set::Texts(set) => BooleanArray::from_unary(values.array.as_string_opt::<i32>()?, |value| set.contains(value)),
    };
    Some(values.with(Arc::new(found)))
}

pub(crate) fn calculate(operator: Arithmetic, left: &Values, right: &Values) -> Outcome {
    if let Some(other) = [left, right]
        .into_iter()
        .find(|side| !side.kind().is_numeric() && !side.kind().is_null())
    {
        return Err(Misfit::Types(format!(
            "arithmetic takes numbers, not {}",
            other.describe()
        )));
    }
    let common = common_type(left.kind(), right.kind()).filter(DataType::is_numeric);
    let Some(common) = common else {
        return Ok(Values::null());
    };
    let convert = |side: &Values| match (&common, side.kind()) {
        (DataType::Int64 | DataType::Decimal128(..), _) if operator == Arithmetic::Divide => {
            side.cast(&DataType::Float64)
        }
        // Each keeps its scale, for a product has the sum of both.
        (DataType::Decimal128(..), DataType::Decimal128(..)) => Ok(side.clone()),
        (DataType::Decimal128(..), _) => side.cast(&DataType::Decimal128(MAX_DIGITS, 0)),
        _ => side.cast(&common),
    };
    let left = convert(left)?;
    let right = convert(right)?;
    let result = match operator {
        Arithmetic::Add => numeric::add(&left, &right),
        Arithmetic::Subtract => numeric::sub(&left, &right),
        Arithmetic::Multiply => numeric::mul(&left, &right),
        Arithmetic::Divide => numeric::div(&left, &right),
        Arithmetic::Remainder if common.is_floating() => numeric::rem(&left, &right),
        Arithmetic::Remainder => numeric::rem(&left, &without_zeros(&right)?),
    };
    Ok(of_both(&left, &right, result?).plain()?)
}

/// The remainder of a division by zero is null.
fn without_zeros(values: &Values) -> Result<Values, ArrowError> {
    let zero = Values::constant(Arc::new(Int64Array::from(vec![0]))).cast(values.kind())?;
    Ok(values.with(arrow_select::nullif::nullif(&values.array, &cmp::eq(values, &zero)?)?))
}

fn text_of(values: &Values, user: &str) -> Result<StringArray, Misfit> {
    if !(values.is_spelled || matches!(values.kind(), DataType::Utf8 | DataType::Null)) {
        return Err(Misfit::Types(format!("{user} takes text, not {}", values.describe())));
    }
    Ok(values.cast(&DataType::Utf8)?.array.as_string().clone())
}

pub(crate) fn like(values: &Values, pattern: &str, case: Case) -> Outcome {
    let kernel = if case == Case::Matters {
        arrow_string::like::like
    } else {
        arrow_string::like::ilike
    };
    Ok(values.with(Arc::new(kernel(
        &text_of(values, "LIKE")?,
        &StringArray::new_scalar(pattern),
    )?)))
}

pub(crate) fn call(function: Function, values: &Values) -> Outcome {
    let result: ArrayRef = match (function, values.kind()) {
        (_, DataType::Null) => return Ok(Values::null()),
        (Function::Negate, kind) if kind.is_numeric() => numeric::neg(&values.array)?,
        (Function::Negate, _) => return Err(Misfit::Types(format!("{} cannot be negated", values.describe()))),
        (
            Function::Length,
            DataType::LargeBinary | DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..),
        ) => arrow_string::length::length(&values.array)?,
        // Arrow's kernel counts bytes.
        (Function::Length, _) => Arc::new(Int64Array::from_unary(&text_of(values, "length()")?, |text| {
            text.chars().count() as i64
        })),
        (Function::Lower, _) => Arc::new(
            text_of(values, "lower()")?
                .iter()
                .map(|text| text.map(lower))
                .collect::<StringArray>(),
        ),
    };
    Ok(values.with(result).plain()?)
}

/// One letter for each, whatever its neighbours are.
fn lower(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars().filter_map(|letter| letter.to_lowercase().next()).collect()
}

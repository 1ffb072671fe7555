//! From a condition's text, through a SQL parser, to its tree.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, NullArray, StringArray};
use arrow_schema::{DataType, TimeUnit};
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, Spanned,
    Subscript, UnaryOperator, Value,
};
use sqlparser::dialect::DuckDbDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::tree::{Arithmetic, Case, Comparison, Fault, Function, Junction, Node, Place, Set, Term};
use crate::values::{MAX_DIGITS, cast};

/// Names and operators. The parser's tree may be as deep as they are many.
const MAX_WORDS: usize = 5000;
const MAX_DEPTH: usize = 100;
/// A float holds a number of this many digits to the last one.
const EXACT_DIGITS: usize = 15;
const START: Place = Place { line: 1, column: 1 };
const SUPPORTED: &str =
    "use comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, ILIKE, IS NULL, + - * / %, length() and lower()";

type Result<T> = std::result::Result<T, Fault>;

impl From<Location> for Place {
    fn from(location: Location) -> Self {
        Self {
            line: location.line.max(1),
            column: location.column.max(1),
        }
    }
}

pub(crate) fn parse(text: &str) -> Result<Node> {
    let dialect = DuckDbDialect {};
    let tokens = Tokenizer::new(&dialect, text).tokenize_with_location();
    let tokens = tokens.map_err(|cause| Place::from(cause.location).fault(cause.message.to_lowercase()))?;
    let is_value = |token: &Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if tokens.iter().filter(|token| !is_value(&token.token)).count() > MAX_WORDS {
        let fault = START.fault(format!("it has more names and operators than the limit of {MAX_WORDS}"));
        return Err(fault.with_hint("list values with IN (…), which takes any number"));
    }
    let end = tokens.last().map_or(START, |token| token.span.end.into());
    let mut parser = Parser::new(&dialect)
        .with_recursion_limit(MAX_DEPTH)
        .with_tokens_with_locations(tokens);
    let parsed = parser.parse_expr().map_err(|cause| syntax_fault(cause, end))?;
    let rest = parser.peek_token();
    if rest.token != Token::EOF {
        let fault =
            Place::from(rest.span.start).fault(format!("`{:.80}` is not expected here", rest.token.to_string()));
        return Err(fault.with_hint("join conditions with AND or OR, and put a name with spaces in double quotes"));
    }
    node(&parsed, 0)
}

/// The parser tells the place only in its message, and not at all if it is the `end`.
fn syntax_fault(cause: ParserError, end: Place) -> Fault {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = cause else {
        return too_deep();
    };
    let placed = message.rsplit_once(" at Line: ").and_then(|(cause, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((
            cause,
            Place {
                line: line.parse().ok()?,
                column: column.parse().ok()?,
            },
        ))
    });
    let (cause, place) = placed.unwrap_or((&message, end));
    let cause = cause
        .replace("Expected:", "expected")
        .replace("found: EOF", "found the end")
        .replace("found:", "found");
    place
        .fault(format!("{cause:.200}"))
        .with_hint("write SQL, as in score >= 0.5 AND lang IN ('en', 'de')")
}

fn too_deep() -> Fault {
    START.fault(format!("it is nested deeper than the limit of {MAX_DEPTH}"))
}

fn unsupported(expr: &Expr) -> Fault {
    Place::from(expr.span().start)
        .fault(format!("`{:.80}` is not supported", expr.to_string()))
        .with_hint(SUPPORTED)
}

fn node(expr: &Expr, depth: usize) -> Result<Node> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    let child = |expr: &Expr| node(expr, depth + 1);
    let boxed = |expr: &Expr| child(expr).map(Box::new);
    let term = match expr {
        Expr::Nested(inner)
        | Expr::UnaryOp {
            op: UnaryOperator::Plus,
            expr: inner,
        } => return child(inner),
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::CompoundFieldAccess { .. } => {
            Term::Column(path(expr).ok_or_else(|| unsupported(expr))?)
        }
        Expr::Value(value) => Term::Literal(literal(&value.value, "").ok_or_else(|| unsupported(expr))?),
        Expr::TypedString(typed) => Term::Literal(time(typed).ok_or_else(|| unsupported(expr))?),
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => Term::Not(boxed(expr)?),
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr: inner,
        } => match &**inner {
            Expr::Value(value) if matches!(value.value, Value::Number(..)) => {
                Term::Literal(literal(&value.value, "-").ok_or_else(|| unsupported(expr))?)
            }
            _ => Term::Call(Function::Negate, boxed(inner)?),
        },
        Expr::BinaryOp {
            op: op @ (BinaryOperator::And | BinaryOperator::Or),
            ..
        } => {
            let junction = if *op == BinaryOperator::And {
                Junction::And
            } else {
                Junction::Or
            };
            Term::Join(junction, chain(expr, op).into_iter().map(child).collect::<Result<_>>()?)
        }
        Expr::BinaryOp { left, op, right } => {
            binary(op, Box::new([child(left)?, child(right)?])).ok_or_else(|| unsupported(expr))?
        }
        Expr::IsNull(value) | Expr::IsNotNull(value) => Term::IsNull(boxed(value)?),
        Expr::Between { expr, low, high, .. } => Term::Between(Box::new([child(expr)?, child(low)?, child(high)?])),
        Expr::In {
            expr,
            target: InTarget::List(list),
            ..
        } => {
            let items: Vec<Node> = list.iter().map(child).collect::<Result<_>>()?;
            let set = set_of(&items);
            Term::In(boxed(expr)?, items, set)
        }
        Expr::Like {
            any: false,
            expr: value,
            pattern,
            escape_char,
            ..
        }
        | Expr::ILike {
            any: false,
            expr: value,
            pattern,
            escape_char,
            ..
        } => {
            let case = if matches!(expr, Expr::Like { .. }) {
                Case::Matters
            } else {
                Case::Ignored
            };
            Term::Like(boxed(value)?, like_pattern(pattern, escape_char.as_deref())?, case)
        }
        Expr::Function(call) => {
            let (function, argument) = function(call).ok_or_else(|| unsupported(expr))?;
            Term::Call(function, boxed(argument)?)
        }
        _ => return Err(unsupported(expr)),
    };
    let mut made = Node { term, place: START };
    made.place = made
        .children()
        .first()
        .map_or_else(|| expr.span().start.into(), |first| first.place);
    Ok(if is_negated(expr) {
        Node {
            place: made.place,
            term: Term::Not(Box::new(made)),
        }
    } else {
        made
    })
}

fn is_negated(expr: &Expr) -> bool {
    match expr {
        Expr::Between { negated, .. }
        | Expr::In { negated, .. }
        | Expr::Like { negated, .. }
        | Expr::ILike { negated, .. } => *negated,
        other => matches!(other, Expr::IsNotNull(_)),
    }
}

/// The parts of `a OR b OR c`.
fn chain<'a>(mut expr: &'a Expr, joiner: &BinaryOperator) -> Vec<&'a Expr> {
    let mut parts = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expr
        && op == joiner
    {
        parts.push(&**right);
        expr = left;
    }
    parts.push(expr);
    parts.reverse();
    parts
}

fn binary(op: &BinaryOperator, sides: Box<[Node; 2]>) -> Option<Term> {
    Some(match op {
        BinaryOperator::Eq => Term::Compare(Comparison::Equal, sides),
        BinaryOperator::NotEq => Term::Compare(Comparison::Unequal, sides),
        BinaryOperator::Lt => Term::Compare(Comparison::Less, sides),
        BinaryOperator::LtEq => Term::Compare(Comparison::AtMost, sides),
        BinaryOperator::Gt => Term::Compare(Comparison::Greater, sides),
        BinaryOperator::GtEq => Term::Compare(Comparison::AtLeast, sides),
        BinaryOperator::Plus => Term::Calculate(Arithmetic::Add, sides),
        BinaryOperator::Minus => Term::Calculate(Arithmetic::Subtract, sides),
        BinaryOperator::Multiply => Term::Calculate(Arithmetic::Multiply, sides),
        BinaryOperator::Divide => Term::Calculate(Arithmetic::Divide, sides),
        BinaryOperator::Modulo => Term::Calculate(Arithmetic::Remainder, sides),
        _ => return None,
    })
}

fn path(expr: &Expr) -> Option<String> {
    let member = |access: &AccessExpr| match access {
        AccessExpr::Dot(name) => path(name),
        AccessExpr::Subscript(Subscript::Index { index }) => text(index).map(str::to_owned),
        AccessExpr::Subscript(_) => None,
    };
    let names: Vec<String> = match expr {
        Expr::Identifier(name) => vec![name.value.clone()],
        Expr::CompoundIdentifier(names) => names.iter().map(|name| name.value.clone()).collect(),
        Expr::CompoundFieldAccess { root, access_chain } => std::iter::once(path(root))
            .chain(access_chain.iter().map(member))
            .collect::<Option<_>>()?,
        _ => return None,
    };
    Some(names.join("."))
}

fn text(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan {
            value: Value::SingleQuotedString(text),
            ..
        }) => Some(text),
        _ => None,
    }
}

fn literal(value: &Value, sign: &str) -> Option<ArrayRef> {
    Some(match value {
        Value::Null => Arc::new(NullArray::new(1)),
        Value::Boolean(truth) => Arc::new(BooleanArray::from(vec![*truth])),
        Value::SingleQuotedString(text) => Arc::new(StringArray::from(vec![text.as_str()])),
        Value::Number(digits, _) => number(&format!("{sign}{}", digits.replace('_', "")))?,
        _ => return None,
    })
}

/// `0.1` is exact, so that it meets a float32 column as float32, and an integer without rounding.
fn number(text: &str) -> Option<ArrayRef> {
    if let Ok(integer) = text.parse::<i64>() {
        return Some(Arc::new(Int64Array::from(vec![integer])));
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    let most_digits = if fraction.is_empty() {
        MAX_DIGITS.into()
    } else {
        EXACT_DIGITS
    };
    if let Some(scaled) = digits.parse::<i128>().ok().filter(|_| digits.len() <= most_digits) {
        let decimal = Decimal128Array::from(vec![scaled]).with_precision_and_scale(MAX_DIGITS, fraction.len() as i8);
        return Some(Arc::new(decimal.ok()?));
    }
    Some(Arc::new(Float64Array::from(vec![text.parse::<f64>().ok()?])))
}

fn time(typed: &ast::TypedString) -> Option<ArrayRef> {
    let is_time = matches!(typed.data_type, ast::DataType::Date | ast::DataType::Timestamp(..));
    let text = literal(&typed.value.value, "").filter(|_| is_time)?;
    cast(&text, &DataType::Timestamp(TimeUnit::Microsecond, None)).ok()
}

fn function(call: &ast::Function) -> Option<(Function, &Expr)> {
    let function = match call.name.to_string().to_ascii_lowercase().as_str() {
        "length" | "len" => Function::Length,
        "lower" => Function::Lower,
        _ => return None,
    };
    let FunctionArguments::List(list) = &call.args else {
        return None;
    };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &list.args[..] else {
        return None;
    };
    (call.over.is_none() && call.filter.is_none()).then_some((function, argument))
}

fn set_of(items: &[Node]) -> Option<Set> {
    let literals = || {
        items.iter().map(|item| {
            if let Term::Literal(value) = &item.term {
                Some(value)
            } else {
                None
            }
        })
    };
    let integers = literals().map(|value| Some(value?.as_primitive_opt::<Int64Type>()?.value(0)));
    let texts = literals().map(|value| Some(value?.as_string_opt::<i32>()?.value(0).to_owned()));
    integers
        .collect::<Option<_>>()
        .map(Set::Integers)
        .or_else(|| texts.collect::<Option<_>>().map(Set::Texts))
}

/// In SQL a backslash is plain text, and in Arrow it is the escape.
fn like_pattern(pattern: &Expr, escape: Option<&Expr>) -> Result<String> {
    let misfit = |expr: &Expr, cause| Place::from(expr.span().start).fault(cause);
    let written = text(pattern).ok_or_else(|| misfit(pattern, "a pattern must be text in single quotes"))?;
    let one_character = |expr| {
        text(expr)
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| misfit(expr, "ESCAPE takes one character"))
    };
    let escape: Option<char> = escape.map(one_character).transpose()?;
    let mut converted = String::new();
    let mut characters = written.chars();
    while let Some(mut character) = characters.next() {
        let is_escape = Some(character) == escape;
        if is_escape {
            character = characters
                .next()
                .ok_or_else(|| misfit(pattern, "the pattern ends with its escape"))?;
        }
        if character == '\\' || is_escape && matches!(character, '%' | '_') {
            converted.push('\\');
        }
        converted.push(character);
    }
    Ok(converted)
}

//! Reads an expression by precedence climbing.

use super::tree::{Expression, Slot, whole};
use crate::error::{Cause, SyntaxError};

const MAX_LENGTH: usize = 1000;
const MAX_NESTING: u32 = 40;
const NOT: u8 = 3;
const POWER: u8 = 7;
const WORDS: [&str; 7] = ["and", "or", "not", "lt", "le", "gt", "ge"];

type Parsed = Result<Expression, SyntaxError>;
type Operator = fn(f64, f64) -> f64;

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphabetic) && text.chars().all(in_name) && !WORDS.contains(&text)
}

fn in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub(crate) fn parse(text: &str, resolve: &dyn Fn(&str) -> Result<Slot, Cause>) -> Parsed {
    if text.len() > MAX_LENGTH {
        return Err(SyntaxError::TooLong(MAX_LENGTH));
    }
    let mut parser = Parser { rest: text.trim_start(), resolve, nesting: 0 };
    let expression = parser.expression(0)?;
    match parser.peek() {
        "" => Ok(expression),
        "=" => Err(SyntaxError::SingleEquals),
        "," => Err(SyntaxError::StrayComma),
        token => Err(SyntaxError::MissingOperator(token.into())),
    }
}

/// Returns an operator with its precedence. The words spare authors from escaping < and &.
fn operator(token: &str) -> Option<(u8, Operator)> {
    Some(match token {
        "or" | "||" => (1, |a, b| f64::from(a != 0.0 || b != 0.0)),
        "and" | "&&" => (2, |a, b| f64::from(a != 0.0 && b != 0.0)),
        "==" => (4, |a, b| f64::from(a == b)),
        "!=" => (4, |a, b| f64::from(a != b)),
        "<" | "lt" => (4, |a, b| f64::from(a < b)),
        "<=" | "le" => (4, |a, b| f64::from(a <= b)),
        ">" | "gt" => (4, |a, b| f64::from(a > b)),
        ">=" | "ge" => (4, |a, b| f64::from(a >= b)),
        "+" => (5, |a, b| a + b),
        "-" => (5, |a, b| a - b),
        "*" => (6, |a, b| a * b),
        "/" => (6, |a, b| a / b),
        "//" => (6, |a, b| (a / b).floor()),
        "%" => (6, f64::rem_euclid),
        "^" | "**" => (POWER, f64::powf),
        _ => return None,
    })
}

struct Parser<'a> {
    rest: &'a str,
    resolve: &'a dyn Fn(&str) -> Result<Slot, Cause>,
    nesting: u32,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        let rest = self.rest;
        let Some(first) = rest.chars().next() else { return "" };
        let length = if in_name(first) || first == '.' {
            let is_number = !first.is_alphabetic();
            let continues = |(at, next): &(usize, char)| match next {
                '.' => is_number,
                '+' | '-' => is_number && rest[..*at].ends_with(['e', 'E']),
                other => in_name(*other),
            };
            rest.char_indices().find(|next| !continues(next)).map_or(rest.len(), |(at, _)| at)
        } else if rest.get(..2).is_some_and(|pair| operator(pair).is_some()) {
            2
        } else {
            first.len_utf8()
        };
        &rest[..length]
    }

    fn take(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = self.rest[token.len()..].trim_start();
        token
    }

    fn expression(&mut self, least: u8) -> Parsed {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(SyntaxError::TooDeep(MAX_NESTING));
        }
        let mut left = self.operand()?;
        while let Some((level, apply)) = operator(self.peek()).filter(|found| found.0 >= least) {
            let token = self.take();
            let right = self.expression(if level == POWER { level } else { level + 1 })?;
            left = match token {
                "%" => Expression::Remainder(Box::new([left, right])),
                _ => Expression::Binary(apply, Box::new([left, right])),
            };
        }
        self.nesting -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Parsed {
        match self.take() {
            "" => Err(SyntaxError::MissingValue),
            "-" => Ok(Expression::Unary(|a| -a, self.expression(POWER)?.into())),
            "+" => self.expression(POWER),
            "not" | "!" => {
                Ok(Expression::Unary(|a| f64::from(a == 0.0), self.expression(NOT)?.into()))
            }
            "(" => {
                let inner = self.expression(0)?;
                self.close().map(|()| inner)
            }
            name if is_name(name) && self.peek() == "(" => self.call(name),
            name if is_name(name) => {
                Ok(Expression::Variable((self.resolve)(name).map_err(Box::new)?))
            }
            other => Ok(Expression::Number(
                other.parse().map_err(|_| SyntaxError::BadToken(other.into()))?,
            )),
        }
    }

    fn close(&mut self) -> Result<(), SyntaxError> {
        if self.take() == ")" { Ok(()) } else { Err(SyntaxError::Unclosed) }
    }

    fn call(&mut self, name: &str) -> Parsed {
        let Some((_, function)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            let known = FUNCTIONS.iter().map(|(known, _)| *known);
            return Err(Box::new(Cause::unknown("function", name, known)).into());
        };
        let mut arguments = Vec::new();
        while arguments.is_empty() || self.peek() == "," {
            self.take();
            arguments.push(self.expression(0)?);
        }
        self.close()?;
        let takes = |count| move |_| SyntaxError::Arguments { function: name.into(), count };
        Ok(match *function {
            Function::Unary(apply) => {
                let [operand]: [_; 1] = arguments.try_into().map_err(takes("one argument"))?;
                Expression::Unary(apply, operand.into())
            }
            Function::Binary(apply) => {
                Expression::Binary(apply, arguments.try_into().map_err(takes("two arguments"))?)
            }
            Function::Ternary(apply) => {
                Expression::Ternary(apply, arguments.try_into().map_err(takes("three arguments"))?)
            }
        })
    }
}

#[derive(Clone, Copy)]
enum Function {
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
    Ternary(fn(f64, f64, f64) -> f64),
}

const FUNCTIONS: [(&str, Function); 13] = [
    ("abs", Function::Unary(f64::abs)),
    ("ceil", Function::Unary(f64::ceil)),
    ("floor", Function::Unary(f64::floor)),
    ("round", Function::Unary(f64::round)),
    ("sqrt", Function::Unary(f64::sqrt)),
    ("log", Function::Unary(f64::ln)),
    ("log2", Function::Unary(f64::log2)),
    ("rows", Function::Unary(rows)),
    ("min", Function::Binary(f64::min)),
    ("max", Function::Binary(f64::max)),
    ("xor", Function::Binary(|a, b| (a as u64 ^ b as u64) as f64)),
    ("if", Function::Ternary(|test, yes, no| if test == 0.0 { no } else { yes })),
    ("share", Function::Ternary(share)),
];

/// The rows of the squarest grid of `cells` that has no more rows than columns.
fn rows(cells: f64) -> f64 {
    let Some(cells) = whole(cells, 1 << 16) else { return f64::NAN };
    (1..=cells.isqrt()).rfind(|rows| cells % rows == 0).map_or(f64::NAN, |rows| rows as f64)
}

/// How many of `items` go to `part` of `parts`, when the first parts take the remainder.
fn share(items: f64, parts: f64, part: f64) -> f64 {
    (items / parts).floor() + f64::from(part < items % parts)
}

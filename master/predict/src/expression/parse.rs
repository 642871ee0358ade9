//! Reads an expression by precedence climbing.

use super::{Expression, FUNCTIONS, Function, Slot};
use crate::error::Cause;

const MAX_LENGTH: usize = 1000;
const MAX_NESTING: u32 = 40;
const NOT: u8 = 3;
const POWER: u8 = 7;
const WORDS: [&str; 7] = ["and", "or", "not", "lt", "le", "gt", "ge"];

type Parsed = Result<Expression, String>;
type Operator = fn(f64, f64) -> f64;

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphabetic) && text.chars().all(in_name) && !WORDS.contains(&text)
}

fn in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The error is the problem alone, without the text.
pub(crate) fn parse(text: &str, resolve: &dyn Fn(&str) -> Result<Slot, Cause>) -> Parsed {
    if text.len() > MAX_LENGTH {
        return Err(format!("an expression may have at most {MAX_LENGTH} characters"));
    }
    let mut parser = Parser { rest: text.trim_start(), resolve, nesting: 0 };
    let expression = parser.expression(0)?;
    match parser.peek() {
        "" => Ok(expression),
        "=" => Err("write == to compare".into()),
        "," => Err("a comma only separates arguments; write numbers as 1500 or 1.5".into()),
        token => Err(format!("an operator is missing before `{token}`")),
    }
}

/// With its precedence. The words spare a document the escapes for < and &.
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
            return Err(format!("it is nested more than {MAX_NESTING} deep"));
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
            "" => Err("a value is missing at the end".into()),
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
                (self.resolve)(name).map(Expression::Variable).map_err(|cause| cause.to_string())
            }
            other => other.parse().map(Expression::Number).map_err(|_| {
                format!("`{other}` is neither a name nor a number such as 1500 or 1.5e-3")
            }),
        }
    }

    fn close(&mut self) -> Result<(), String> {
        if self.take() == ")" { Ok(()) } else { Err("a ( is not closed".into()) }
    }

    fn call(&mut self, name: &str) -> Parsed {
        let Some((_, function)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            let known = FUNCTIONS.iter().map(|(known, _)| *known);
            return Err(Cause::unknown("function", name, known).to_string());
        };
        let mut arguments = Vec::new();
        while arguments.is_empty() || self.peek() == "," {
            self.take();
            arguments.push(self.expression(0)?);
        }
        self.close()?;
        let takes = |count: &'static str| move |_| format!("`{name}` takes {count}");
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

//! The part of XPath that a sweep's `Match` is written in. Prefixes are read and dropped.

use crate::error::{Cause, quote};

pub(super) struct Expression<'a> {
    pub(super) steps: Vec<Step<'a>>,
    /// An attribute of the element that the steps reach. Without one, its text is meant.
    pub(super) attribute: Option<&'a str>,
    pub(super) substring: Option<Substring>,
}

pub(super) struct Step<'a> {
    /// Whether the step follows `//`.
    pub(super) any_depth: bool,
    pub(super) name: Option<&'a str>,
    pub(super) predicates: Vec<Predicate<'a>>,
}

pub(super) enum Predicate<'a> {
    Position(usize),
    Last,
    AttributeIs(&'a str, &'a str),
    ChildIs(&'a str, &'a str),
}

#[derive(Clone, Copy)]
pub(super) struct Substring {
    /// The start counts characters, from 1.
    pub(super) start: usize,
    pub(super) length: Option<usize>,
}

pub(super) fn parse(text: &str) -> Result<Expression<'_>, Cause> {
    let mut parser = Parser { rest: text };
    match parser.expression() {
        Some(expression) if parser.rest.trim().is_empty() => Ok(expression),
        _ => Err(Cause::MatchSyntax(quote(parser.rest.trim()))),
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn expression(&mut self) -> Option<Expression<'a>> {
        if !self.eat_call("substring") {
            return self.path();
        }
        let path = self.path()?;
        self.require(",")?;
        let start = self.positive()?;
        let length = if self.eat(",") { Some(self.positive()?) } else { None };
        self.require(")")?;
        Some(Expression { substring: Some(Substring { start, length }), ..path })
    }

    fn path(&mut self) -> Option<Expression<'a>> {
        let mut path = Expression { steps: Vec::new(), attribute: None, substring: None };
        loop {
            let is_first = path.steps.is_empty();
            // A relative path has no context to start from, so it is looked for everywhere.
            let any_depth = match (self.eat("/"), self.eat("/")) {
                (true, twice) => twice,
                (false, _) if is_first => true,
                (false, _) => return Some(path),
            };
            if !is_first && !any_depth {
                if self.eat("@") {
                    return Some(Expression { attribute: Some(self.name()?), ..path });
                }
                if self.eat_call("text") {
                    return self.require(")").map(|()| path);
                }
            }
            let name = if self.eat("*") { None } else { Some(self.name()?) };
            let mut predicates = Vec::new();
            while self.eat("[") {
                predicates.push(self.predicate()?);
                self.require("]")?;
            }
            path.steps.push(Step { any_depth, name, predicates });
        }
    }

    fn predicate(&mut self) -> Option<Predicate<'a>> {
        if let Some(position) = self.positive() {
            return Some(Predicate::Position(position));
        }
        if self.eat_call("last") {
            return self.require(")").map(|()| Predicate::Last);
        }
        let test = if self.eat("@") { Predicate::AttributeIs } else { Predicate::ChildIs };
        let name = self.name()?;
        self.require("=")?;
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote))?;
        let (value, rest) = self.rest.split_once(quote)?;
        self.rest = rest;
        Some(test(name, value))
    }

    fn name(&mut self) -> Option<&'a str> {
        let (name, rest) = self.run(|next| next.is_alphanumeric() || "_-.:".contains(next));
        let local = name.split_once(':').map_or(name, |(_, local)| local);
        if !local.starts_with(char::is_alphabetic) {
            return None;
        }
        self.rest = rest;
        Some(local)
    }

    fn positive(&mut self) -> Option<usize> {
        let (digits, rest) = self.run(|next| next.is_ascii_digit());
        let number = digits.parse().ok().filter(|number| *number > 0)?;
        self.rest = rest;
        Some(number)
    }

    /// The next characters that pass `test`, and what follows them.
    fn run(&self, test: impl Fn(char) -> bool) -> (&'a str, &'a str) {
        let text = self.rest.trim_start();
        text.split_at(text.find(|next| !test(next)).unwrap_or(text.len()))
    }

    fn eat_call(&mut self, function: &str) -> bool {
        let mut ahead = Parser { rest: self.rest };
        ahead.eat("fn:");
        let is_call = ahead.eat(function) && ahead.eat("(");
        if is_call {
            *self = ahead;
        }
        is_call
    }

    fn eat(&mut self, token: &str) -> bool {
        self.require(token).is_some()
    }

    fn require(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(())
    }
}

//! Follows the quoting of a script, and rewrites each value to suit its place.

use std::ops::Range;

use super::command::Command;
use crate::error::Cause;
use crate::expand::Piece;
use crate::plan::CORES_VARIABLE;

const MAX_DEPTH: usize = 200;

pub(crate) struct Script {
    pub script: String,
    pub values: Vec<(String, String)>,
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_./+-:,@".contains(c))
}

#[derive(Clone)]
enum Token<'a> {
    Char(char),
    /// `foreign` names the property if its value must never become code.
    Value {
        variable: String,
        foreign: Option<&'a str>,
    },
}

pub(crate) fn compose(pieces: &[Piece]) -> Result<Script, Cause> {
    let mut values: Vec<(String, String)> = Vec::new();
    let mut tokens = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Written { text, .. } => tokens.extend(text.chars().map(Token::Char)),
            Piece::Builtin { text, .. } if is_plain(text) => {
                tokens.extend(text.chars().map(Token::Char))
            }
            Piece::Builtin { property, text } | Piece::Foreign { property, text } => {
                let known = values.iter().position(|(_, value)| value == text);
                let variable = format!("ADDL_VALUE_{}", known.unwrap_or(values.len()) + 1);
                if known.is_none() {
                    values.push((variable.clone(), text.clone()));
                }
                let foreign = matches!(piece, Piece::Foreign { .. }).then_some(property.as_str());
                tokens.push(Token::Value { variable, foreign });
            }
            Piece::Cores => {
                tokens.push(Token::Value { variable: CORES_VARIABLE.into(), foreign: None })
            }
        }
    }
    let script = Scanner::new(&tokens).scan()?;
    Ok(Script { script, values })
}

enum Frame<'a> {
    /// Commands, up to the character that ends them: `)` or a backquote.
    Commands(Command<'a>, Option<char>),
    Single,
    Double,
    /// Holds the number of open parentheses.
    Arithmetic(u32),
    Parameter,
    HereDocument(HereDocument),
}

struct HereDocument {
    delimiter: String,
    /// The tokens that spell the delimiter, if any of them quotes it.
    quoted: Option<Range<usize>>,
    strips_tabs: bool,
    /// Whether a shell or the like reads it.
    is_code: bool,
}

#[derive(Default)]
struct Scanner<'a> {
    tokens: &'a [Token<'a>],
    /// What each token becomes, where that is not the character itself.
    rewritten: Vec<Option<String>>,
    next: usize,
    frames: Vec<Frame<'a>>,
    /// The here-documents of the current line, whose text starts on the next line.
    announced: Vec<HereDocument>,
    /// Through a shell variable, a value can reach `eval` or arithmetic anywhere in the step.
    any_foreign: Option<&'a str>,
    assigned: Option<&'a str>,
    has_eval: bool,
    has_arithmetic: bool,
}

impl<'a> Scanner<'a> {
    fn new(tokens: &'a [Token<'a>]) -> Self {
        let frames = vec![Frame::Commands(Command::default(), None)];
        Self { tokens, rewritten: vec![None; tokens.len()], frames, ..Self::default() }
    }

    fn scan(mut self) -> Result<String, Cause> {
        while let Some(token) = self.tokens.get(self.next) {
            self.next += 1;
            match token {
                Token::Value { variable, foreign } => self.value(variable, *foreign)?,
                Token::Char(c) => self.character(*c)?,
            }
            if self.frames.len() > MAX_DEPTH {
                return Err(Cause::TooMany { what: "levels of shell quoting", limit: MAX_DEPTH });
            }
        }
        self.end_word()?;
        if let Some(property) = self.any_foreign.filter(|_| self.has_eval) {
            return Err(Cause::unsafe_value(property, "in a step that uses eval"));
        }
        if let Some(property) = self.assigned.filter(|_| self.has_arithmetic) {
            let place = "in a variable of a step that does arithmetic";
            return Err(Cause::unsafe_value(property, place));
        }
        let texts = self.tokens.iter().zip(self.rewritten).map(|pair| match pair {
            (_, Some(rewritten)) => rewritten,
            (Token::Char(c), None) => c.to_string(),
            (Token::Value { variable, .. }, None) => format!("${{{variable}}}"),
        });
        Ok(texts.collect())
    }

    fn char_at(&self, index: usize) -> Option<char> {
        match self.tokens.get(index) {
            Some(Token::Char(c)) => Some(*c),
            _ => None,
        }
    }

    fn eat(&mut self, wanted: char) -> bool {
        let found = self.char_at(self.next) == Some(wanted);
        self.next += usize::from(found);
        found
    }

    fn command(&mut self) -> Option<&mut Command<'a>> {
        self.frames.iter_mut().rev().find_map(|frame| match frame {
            Frame::Commands(command, _) => Some(command),
            _ => None,
        })
    }

    /// Adds to the current word, unless this is the text of a here-document.
    fn spell(&mut self, c: char) {
        if !matches!(self.frames.last(), Some(Frame::HereDocument(_)))
            && let Some(command) = self.command()
        {
            command.push(c);
        }
    }

    fn end_word(&mut self) -> Result<(), Cause> {
        let Some(command) = self.command() else { return Ok(()) };
        let ended = command.end_word();
        let (evaluates, calculates) = (command.evaluates(), command.calculates());
        self.has_eval |= evaluates;
        self.has_arithmetic |= calculates;
        ended
    }

    fn value(&mut self, variable: &str, foreign: Option<&'a str>) -> Result<(), Cause> {
        if let Some(property) = foreign {
            self.admit(property)?;
        }
        self.rewritten[self.next - 1] = match self.frames.last() {
            Some(Frame::Commands(..) | Frame::Parameter) => Some(format!("\"${{{variable}}}\"")),
            Some(Frame::Single) => Some(format!("'\"${{{variable}}}\"'")),
            _ => None,
        };
        self.spell('?');
        Ok(())
    }

    fn admit(&mut self, property: &'a str) -> Result<(), Cause> {
        self.any_foreign = Some(property);
        let mut in_here_document = false;
        for frame in self.frames.iter_mut().rev() {
            let danger = match frame {
                Frame::Arithmetic(_) => Some("in arithmetic"),
                Frame::Parameter => Some("inside the shell's own ${...}"),
                Frame::HereDocument(document) => {
                    in_here_document = true;
                    document.is_code.then_some("in a here-document that is run")
                }
                Frame::Commands(..) if std::mem::take(&mut in_here_document) => None,
                Frame::Commands(command, _) => {
                    if command.is_assigning() {
                        self.assigned = Some(property);
                    }
                    command.receive(property)
                }
                Frame::Single | Frame::Double => None,
            };
            if let Some(place) = danger {
                return Err(Cause::unsafe_value(property, place));
            }
        }
        Ok(())
    }

    fn character(&mut self, c: char) -> Result<(), Cause> {
        match (self.frames.last_mut(), c) {
            (Some(Frame::Single), '\'')
            | (Some(Frame::Double), '"')
            | (Some(Frame::Parameter), '}') => {
                self.frames.pop();
            }
            (Some(Frame::Single), _) => self.spell(c),
            (_, '\\' | '$') if matches!(self.tokens.get(self.next), Some(Token::Value { .. })) => {
                return Err(Cause::Invalid(format!("a value cannot directly follow `{c}`")));
            }
            (_, '\\') => {
                if let Some(escaped) = self.char_at(self.next).filter(|c| *c != '\n') {
                    self.spell(escaped);
                }
                self.next += 1;
            }
            (_, '$') => self.dollar(),
            (Some(Frame::Commands(_, Some(end))), _) if *end == c => {
                self.end_word()?;
                self.frames.pop();
            }
            (_, '`') => {
                self.spell('?');
                self.frames.push(Frame::Commands(Command::default(), Some('`')));
            }
            (Some(Frame::Arithmetic(1)), ')') => drop(self.frames.pop()),
            (Some(Frame::Arithmetic(open)), ')') => *open -= 1,
            (Some(Frame::Arithmetic(open)), '(') => *open += 1,
            (Some(Frame::HereDocument(_)), '\n') => self.here_document_line()?,
            (Some(Frame::Commands(..) | Frame::Parameter), '"') => self.open_quote(Frame::Double),
            (Some(Frame::Commands(..)), '\'') => self.open_quote(Frame::Single),
            (Some(Frame::Commands(..)), _) => self.unquoted(c)?,
            _ => self.spell(c),
        }
        Ok(())
    }

    fn open_quote(&mut self, frame: Frame<'a>) {
        if let Some(command) = self.command() {
            command.start_word();
        }
        self.frames.push(frame);
    }

    fn dollar(&mut self) {
        self.spell('?');
        if self.eat('{') {
            self.frames.push(Frame::Parameter);
        } else if self.eat('(') {
            self.open_parenthesis();
        } else if self.eat('[') {
            // Bash's old spelling of arithmetic; its end is not tracked.
            self.has_eval = true;
        } else {
            let _ = self.eat('$') || self.eat('#');
        }
    }

    fn open_parenthesis(&mut self) {
        if self.eat('(') {
            self.has_arithmetic = true;
            self.frames.push(Frame::Arithmetic(2));
        } else {
            self.frames.push(Frame::Commands(Command::default(), Some(')')));
        }
    }

    fn unquoted(&mut self, c: char) -> Result<(), Cause> {
        if c == '#' && self.command().is_some_and(|command| !command.in_word()) {
            while self.next < self.tokens.len() && self.char_at(self.next) != Some('\n') {
                self.next += 1;
            }
            return Ok(());
        }
        if c.is_whitespace() && !c.is_ascii() {
            return Err(Cause::Invalid(format!(
                "the shell does not take U+{:04X}, a no-break or other special space, for a space; \
                 retype it, or quote it",
                u32::from(c)
            )));
        }
        if !" \t\n;&|()<>".contains(c) {
            self.spell(c);
            return Ok(());
        }
        let is_redirection = "<>".contains(c);
        if let Some(command) = self.command().filter(|_| is_redirection) {
            command.drop_descriptor();
        }
        self.end_word()?;
        if c == '(' {
            self.open_parenthesis();
        } else if c == '<'
            && self.char_at(self.next) == Some('<')
            && self.char_at(self.next + 1) != Some('<')
        {
            self.next += 1;
            self.announce()?;
        } else if is_redirection {
            while "<>&|".chars().any(|more| self.eat(more)) {}
            self.command().into_iter().for_each(Command::redirect);
        } else if !" \t".contains(c) {
            let pipes = c == '|' && !self.eat('|');
            let runs_input = self.command().is_some_and(|command| command.end(pipes));
            self.announced.iter_mut().for_each(|document| document.is_code |= runs_input);
            if c == '\n' {
                self.next_here_document()?;
            }
        }
        Ok(())
    }

    /// Reads the delimiter after `<<`.
    fn announce(&mut self) -> Result<(), Cause> {
        let strips_tabs = self.eat('-');
        while self.eat(' ') || self.eat('\t') {}
        let start = self.next;
        let (mut delimiter, mut quote, mut is_quoted) = (String::new(), None, false);
        while let Some(token) = self.tokens.get(self.next) {
            match (token, quote) {
                (Token::Value { .. }, _) => {
                    return Err(Cause::Invalid("a value cannot delimit a here-document".into()));
                }
                (Token::Char(c), Some(open)) if *c == open => quote = None,
                (Token::Char(c @ ('\'' | '"')), None) => (quote, is_quoted) = (Some(*c), true),
                (Token::Char('\\'), None) => is_quoted = true,
                (Token::Char(c), None) if " \t\n;&|()<>".contains(*c) => break,
                (Token::Char(c), _) => delimiter.push(*c),
            }
            self.next += 1;
        }
        let quoted = is_quoted.then_some(start..self.next);
        self.announced.push(HereDocument { delimiter, quoted, strips_tabs, is_code: false });
        Ok(())
    }

    /// At the start of a line: enters the first announced document that has text to scan.
    fn next_here_document(&mut self) -> Result<(), Cause> {
        while !self.announced.is_empty() {
            let document = self.announced.remove(0);
            if document.quoted.is_some() {
                self.quoted_text(document)?;
            } else if let Some(end) = self.delimiter_line(&document) {
                self.next = end;
            } else {
                self.frames.push(Frame::HereDocument(document));
                break;
            }
        }
        Ok(())
    }

    /// Ends an unquoted here-document if the line that starts here is its delimiter.
    fn here_document_line(&mut self) -> Result<(), Cause> {
        if let Some(Frame::HereDocument(document)) = self.frames.last()
            && let Some(end) = self.delimiter_line(document)
        {
            self.next = end;
            self.frames.pop();
            self.next_here_document()?;
        }
        Ok(())
    }

    fn line_end(&self) -> usize {
        let length = self.tokens.len();
        (self.next..length).find(|index| self.char_at(*index) == Some('\n')).unwrap_or(length)
    }

    /// Where the next line starts, if this one ends the document.
    fn delimiter_line(&self, document: &HereDocument) -> Option<usize> {
        let end = self.line_end();
        let line: String =
            (self.next..end).map(|index| self.char_at(index)).collect::<Option<_>>()?;
        let line = if document.strips_tabs { line.trim_start_matches('\t') } else { &line };
        (line == document.delimiter).then_some(end + 1)
    }

    /// A quoted document expands nothing. If it holds a value, it becomes an unquoted one whose
    /// own text is escaped.
    fn quoted_text(&mut self, mut document: HereDocument) -> Result<(), Cause> {
        let start = self.next;
        let (text, after) = loop {
            match self.delimiter_line(&document) {
                _ if self.next >= self.tokens.len() => break (start..self.tokens.len(), self.next),
                Some(after) => break (start..self.next, after),
                None => self.next = self.line_end() + 1,
            }
        };
        self.next = after;
        if text.clone().all(|index| self.char_at(index).is_some()) {
            return Ok(());
        }
        if !is_plain(&document.delimiter) {
            let message = "a here-document that holds a value needs a plain word as its delimiter";
            return Err(Cause::Invalid(message.into()));
        }
        let mut delimiter = std::mem::take(&mut document.delimiter);
        for index in document.quoted.take().unwrap_or_default() {
            self.rewritten[index] = Some(std::mem::take(&mut delimiter));
        }
        self.frames.push(Frame::HereDocument(document));
        for index in text {
            match self.tokens[index] {
                Token::Char(c @ ('$' | '`' | '\\')) => {
                    self.rewritten[index] = Some(format!("\\{c}"))
                }
                Token::Value { foreign: Some(property), .. } => self.admit(property)?,
                _ => {}
            }
        }
        self.frames.pop();
        Ok(())
    }
}

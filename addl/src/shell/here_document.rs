//! Here-documents, whose text starts on the line after their operator.

use std::ops::Range;

use super::{Frame, Scanner, Token, is_plain};
use crate::error::Cause;

pub(super) struct HereDocument {
    delimiter: String,
    /// The tokens that spell the delimiter, if any of them quotes it.
    quoted: Option<Range<usize>>,
    strips_tabs: bool,
    /// Whether a shell or the like reads it.
    pub is_code: bool,
}

impl Scanner<'_> {
    /// Reads the delimiter after `<<`.
    pub(super) fn announce(&mut self) -> Result<(), Cause> {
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
    pub(super) fn next_here_document(&mut self) -> Result<(), Cause> {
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

    /// At the start of a line within an unquoted document.
    pub(super) fn here_document_line(&mut self) -> Result<(), Cause> {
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

//! Builds the tree in one pass, without recursion.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use quick_xml::Reader;
use quick_xml::errors::IllFormedError;
use quick_xml::escape::{EscapeError, unescape};
use quick_xml::events::attributes::AttrError;
use quick_xml::events::{BytesStart, Event};

use crate::error::{XmlError, XmlErrorKind as Kind};
use crate::tree::{Attribute, Element, Position};

/// Every element holds a copy of its URI, so a long one would multiply the document's size.
const MAX_URI_BYTES: usize = 512;
const CURLY_QUOTES: [char; 6] = ['“', '”', '„', '‘', '’', '‚'];

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bytes: usize,
    pub depth: usize,
    pub elements: usize,
}

/// Reads UTF-8, or UTF-16 with a byte order mark, and returns the root element.
pub fn parse(bytes: &[u8], limits: &Limits) -> Result<Element, XmlError> {
    if bytes.len() > limits.bytes {
        return Err(XmlError { position: Position::START, kind: Kind::TooLarge(limits.bytes) });
    }
    let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
    // quick-xml would skip a byte order mark itself, and leave it out of its offsets.
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader::from_str(text);
    reader.config_mut().check_end_names = false;
    let mut builder =
        Builder { limits, uris: HashMap::new(), open: vec![], elements: 0, root: None };
    let mut position = Position::START;
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event();
        let source = text.get(start..reader.buffer_position() as usize).unwrap_or_default();
        let outcome = match event {
            Ok(Event::Eof) => return builder.finish(),
            Ok(event) => builder.take(&event, source, position),
            Err(error) => Err(explain(&error, text.get(start..).unwrap_or_default())),
        };
        if let Err(kind) = outcome {
            let indent = &source[..source.len() - source.trim_start().len()];
            return Err(XmlError { position: position.after(indent), kind });
        }
        position = position.after(source);
    }
}

/// A file's text, from UTF-8 or from UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, XmlError> {
    let (text, encoding, damaged) = encoding_rs::UTF_8.decode(bytes);
    let (culprit, kind) = if damaged {
        (char::REPLACEMENT_CHARACTER, Kind::Undecodable(encoding.name()))
    } else {
        ('\0', Kind::Nul)
    };
    match text.split_once(culprit) {
        Some((before, _)) => Err(XmlError { position: Position::START.after(before), kind }),
        None => Ok(text),
    }
}

struct Open {
    element: Element,
    tag: String,
    declared_prefixes: Vec<String>,
}

struct Builder<'a> {
    limits: &'a Limits,
    /// The URIs of each prefix, the innermost last. The default namespace has the empty prefix.
    /// quick-xml's resolver scans every declaration for every name, which can be quadratic.
    uris: HashMap<String, Vec<String>>,
    open: Vec<Open>,
    elements: usize,
    root: Option<Element>,
}

impl Builder<'_> {
    fn take(&mut self, event: &Event, source: &str, position: Position) -> Result<(), Kind> {
        match event {
            Event::Start(start) => self.start(start, position),
            Event::Empty(start) => {
                self.start(start, position)?;
                self.end(&string(start.name().as_ref()))
            }
            Event::End(end) => self.end(&string(end)),
            Event::Text(text) => self.text(&string(text)),
            Event::CData(text) => self.text(&string(text)),
            Event::GeneralRef(_) => self.text(&resolve_references(source)?),
            // Anything after the root's name defines entities or defaults, or points at a file.
            Event::DocType(text) if string(text).trim().contains([' ', '\t', '\n', '[']) => {
                Err(Kind::Dtd)
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, start: &BytesStart, position: Position) -> Result<(), Kind> {
        let tag = string(start.name().as_ref()).into_owned();
        if !is_name(&tag) {
            return Err(Kind::BareLessThan);
        }
        if self.root.is_some() {
            return Err(Kind::SecondRoot(tag));
        }
        if self.open.len() >= self.limits.depth {
            return Err(Kind::TooDeep(self.limits.depth));
        }
        if self.elements >= self.limits.elements {
            return Err(Kind::TooManyElements(self.limits.elements));
        }
        self.elements += 1;

        let mut attributes = Vec::new();
        let mut declared_prefixes = Vec::new();
        for (key, value) in read_attributes(start, &tag)? {
            match split_prefix(&key) {
                (prefix @ "", "xmlns") | ("xmlns", prefix) => {
                    if value.len() > MAX_URI_BYTES {
                        return Err(Kind::LongNamespace(MAX_URI_BYTES));
                    }
                    self.uris.entry(prefix.to_owned()).or_default().push(value);
                    declared_prefixes.push(prefix.to_owned());
                }
                (_, name) => attributes.push(Attribute { name: name.to_owned(), value }),
            }
        }
        let (prefix, name) = split_prefix(&tag);
        let namespace = match self.uris.get(prefix).and_then(|uris| uris.last()) {
            Some(uri) => uri.clone(),
            None if prefix.is_empty() => String::new(),
            None => return Err(Kind::UndeclaredPrefix(prefix.to_owned())),
        };
        let (name, children, text) = (name.to_owned(), Vec::new(), String::new());
        let element = Element { namespace, name, attributes, children, text, position };
        self.open.push(Open { element, tag, declared_prefixes });
        Ok(())
    }

    fn end(&mut self, found: &str) -> Result<(), Kind> {
        let Open { element, tag, declared_prefixes } =
            self.open.pop().ok_or(Kind::TextOutsideRoot)?;
        if tag != found {
            let line = element.position.line;
            return Err(Kind::Mismatched { found: found.to_owned(), open: tag, line });
        }
        for prefix in declared_prefixes {
            self.uris.entry(prefix).or_default().pop();
        }
        match self.open.last_mut() {
            Some(parent) => parent.element.children.push(element),
            None => self.root = Some(element),
        }
        Ok(())
    }

    fn text(&mut self, text: &str) -> Result<(), Kind> {
        match self.open.last_mut() {
            Some(open) => open.element.text.push_str(text),
            None if text.trim().is_empty() => {}
            None => return Err(Kind::TextOutsideRoot),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Element, XmlError> {
        if let Some(Open { element, tag, .. }) = self.open.pop() {
            return Err(XmlError { position: element.position, kind: Kind::Unclosed(tag) });
        }
        self.root.ok_or(XmlError { position: Position::START, kind: Kind::Empty })
    }
}

fn read_attributes(start: &BytesStart, tag: &str) -> Result<Vec<(String, String)>, Kind> {
    let mut attributes = Vec::new();
    // quick-xml's own search for duplicates is quadratic.
    let mut seen = HashSet::new();
    let malformed = || Kind::MalformedAttribute(tag.to_owned());
    let badly_quoted = || curly_quote(&string(start)).map_or_else(malformed, Kind::CurlyQuotes);
    for attribute in start.attributes().with_checks(false) {
        let attribute = attribute.map_err(|error| match error {
            AttrError::UnquotedValue(_) | AttrError::ExpectedQuote(..) => badly_quoted(),
            _ => malformed(),
        })?;
        let key = string(attribute.key.as_ref()).into_owned();
        let value = string(&attribute.value);
        if !is_name(&key) {
            return Err(badly_quoted());
        }
        if !seen.insert(attribute.key) {
            return Err(Kind::DuplicateAttribute(key));
        }
        attributes.push((key, resolve_references(&value.replace(['\n', '\t'], " "))?));
    }
    Ok(attributes)
}

fn resolve_references(text: &str) -> Result<String, Kind> {
    unescape(text).map(Cow::into_owned).map_err(|error| match error {
        EscapeError::UnrecognizedEntity(_, name) if is_name(&name) => Kind::UnknownEntity(name),
        EscapeError::UnrecognizedEntity(..) | EscapeError::UnterminatedEntity(_) => {
            Kind::BareAmpersand
        }
        EscapeError::InvalidCharRef(cause) => Kind::Malformed(cause.to_string()),
    })
}

/// `rest` is the document from where the failed construct starts.
fn explain(error: &quick_xml::Error, rest: &str) -> Kind {
    let tag = rest.split_once('>').map_or(rest, |(tag, _)| tag);
    match (error, curly_quote(tag)) {
        (quick_xml::Error::IllFormed(IllFormedError::UnclosedReference), _) => Kind::BareAmpersand,
        (quick_xml::Error::IllFormed(cause), _) => Kind::Malformed(cause.to_string()),
        // If only one quote of a pair is curly, the tag seems never to end.
        (_, Some(quote)) => Kind::CurlyQuotes(quote),
        (quick_xml::Error::Syntax(cause), None) => Kind::Malformed(cause.to_string()),
        (other, None) => Kind::Malformed(other.to_string()),
    }
}

fn curly_quote(tag: &str) -> Option<char> {
    tag.chars().find(|character| CURLY_QUOTES.contains(character))
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && text.chars().all(|next| next.is_alphanumeric() || matches!(next, '_' | '-' | '.' | ':'))
}

fn split_prefix(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or(("", name))
}

/// Never lossy: quick-xml was given a `str` and cuts it only at ASCII characters.
fn string(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

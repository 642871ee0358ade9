#![cfg(test)]

use topcluster_xml::{Element, Limits, Position, XmlError, XmlErrorKind as Kind, parse};

const LIMITS: Limits = Limits { bytes: 1000, depth: 3, elements: 5 };

fn tree(text: &str) -> Element {
    parse(text.as_bytes(), &LIMITS).unwrap()
}

fn refusal(bytes: impl AsRef<[u8]>) -> (u32, Kind) {
    let XmlError { position, kind } = parse(bytes.as_ref(), &LIMITS).unwrap_err();
    (position.line, kind)
}

#[test]
fn positions_count_lines_and_characters() {
    let root = tree("\n <?xml version='1.0'?>\n<a>é<b/>\n  <!-- c --><c/></a>");
    assert_eq!(root.position, Position { line: 3, column: 1 });
    assert_eq!(root.children[0].position, Position { line: 3, column: 5 });
    assert_eq!(root.children[1].position, Position { line: 4, column: 13 });
}

#[test]
fn text_joins_references_and_cdata_untrimmed() {
    let root = tree("<a> x&amp;&#65;&#13;<b>no</b><![CDATA[<&\r\n]]>\r</a >");
    assert_eq!(root.text, " x&A\r<&\n\n");
}

#[test]
fn prefixes_resolve_within_their_scope() {
    let root =
        tree("<a xmlns='u' xmlns:p='v' p:k='1\n&lt;'><p:b xmlns:p='w'/><p:c/><d xmlns=''/></a>");
    let namespaces: Vec<_> = root.children.iter().map(|child| &child.namespace).collect();
    assert_eq!(namespaces, ["w", "v", ""]);
    assert_eq!(root.namespace, "u");
    assert_eq!(root.attributes.len(), 1);
    assert_eq!(root.attribute("k"), Some("1 <"));
}

#[test]
fn windows_and_utf16_copies_give_the_same_tree() {
    let plain = "<a k='é'>\n<b>日本\n</b></a>\n";
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [windows.into_bytes(), little, big] {
        assert_eq!(parse(&bytes, &LIMITS), Ok(tree(plain)));
    }
}

#[test]
fn undecodable_bytes_are_refused_with_their_line() {
    assert_eq!(refusal(b"<a>\r\n\r\ncaf\xe9</a>"), (3, Kind::Undecodable("UTF-8")));
}

#[test]
fn entity_definitions_and_external_entities_are_refused() {
    assert_eq!(refusal("<!DOCTYPE a [<!ENTITY x 'y'>]><a>&x;</a>"), (1, Kind::Dtd));
    assert_eq!(refusal("<!DOCTYPE a SYSTEM 'a.dtd'><a/>"), (1, Kind::Dtd));
    assert_eq!(tree("<!DOCTYPE a><a/>").name, "a");
}

#[test]
fn curly_quotes_are_named_where_straight_ones_belong() {
    assert_eq!(refusal("<a>\n<b k=“v w”/></a>"), (2, Kind::CurlyQuotes('“')));
    assert_eq!(refusal("<a>\n<b k=\"v”/></a>"), (2, Kind::CurlyQuotes('”')));
    assert_eq!(refusal("<a>\n<b k=“v\"/></a>"), (2, Kind::CurlyQuotes('“')));
    assert_eq!(tree("<a k='“v”'/>").attribute("k"), Some("“v”"));
}

#[test]
fn typing_mistakes_name_their_line_and_cause() {
    let mismatched = Kind::Mismatched { found: "a".into(), open: "b".into(), line: 2 };
    for (text, line, kind) in [
        ("", 1, Kind::Empty),
        ("<a>\nx && y</a>", 2, Kind::BareAmpersand),
        ("<a>\nx & y; z</a>", 2, Kind::BareAmpersand),
        ("<a>\nx < y</a>", 2, Kind::BareLessThan),
        ("<a>&nbsp;</a>", 1, Kind::UnknownEntity("nbsp".into())),
        ("<a>\n\0</a>", 2, Kind::Nul),
        ("<a>\n<b>\n</a>", 3, mismatched),
        ("<a>\n<b>", 2, Kind::Unclosed("b".into())),
        ("<a/>\n\nx", 3, Kind::TextOutsideRoot),
        ("<a/>\n<b/>", 2, Kind::SecondRoot("b".into())),
        ("<p:a/>", 1, Kind::UndeclaredPrefix("p".into())),
        ("<a k='1' k='2'/>", 1, Kind::DuplicateAttribute("k".into())),
        ("<a k=1/>", 1, Kind::MalformedAttribute("a".into())),
    ] {
        assert_eq!(refusal(text), (line, kind), "{text}");
    }
}

#[test]
fn a_character_reference_cannot_spell_nul() {
    for text in ["<a>&#0;</a>", "<a k='&#x0;'/>"] {
        assert!(matches!(refusal(text), (1, Kind::Malformed(_))), "{text}");
    }
}

#[test]
fn limits_admit_their_value_and_refuse_the_next() {
    assert_eq!(tree("<a><b><c/><c/><c/></b></a>").children[0].children.len(), 3);
    assert_eq!(refusal("<a><b><c><d/></c></b></a>").1, Kind::TooDeep(3));
    assert_eq!(refusal("<a><b/><b/><b/><b/><b/></a>").1, Kind::TooManyElements(5));
    assert_eq!(tree(&format!("{:1000}", "<a/>")).name, "a");
    assert_eq!(refusal(format!("{:1001}", "<a/>")).1, Kind::TooLarge(1000));
}

use crate::{accepted, assert_refused, document, job};

#[test]
fn arguments_and_values_arrive_byte_for_byte() {
    for value in ["", " ", " a  b ", "'\"$(x)` %j \\", "a\nb\n", "\na", "#SBATCH -N2", "é日本\t"]
    {
        let program =
            format!("<Argument>{value}</Argument><Environment name='V'>{value}</Environment>");
        let command = job(&program, "").command;
        assert_eq!(command.arguments, [value]);
        assert_eq!(command.environment, [("V".to_owned(), value.to_owned())]);
    }
}

#[test]
fn a_value_on_its_own_lines_loses_the_layout_unless_preserved() {
    let program =
        "<Argument>\n  a\n  b\n </Argument><Argument xml:space='preserve'>\n c\n</Argument>";
    assert_eq!(job(program, "").command.arguments, ["a\n  b", "\n c\n"]);
}

#[test]
fn indentation_at_one_end_is_kept_with_a_warning() {
    let document = accepted(&document("<Argument>a\n  </Argument>", "", ""));
    assert_eq!(document.first().command.arguments, ["a\n  "]);
    assert!(document.warnings[0].value.contains("indentation"));
}

#[test]
fn a_no_break_space_is_kept_with_a_warning() {
    let document = accepted(&document("<Argument>ls\u{a0}-l</Argument>", "", ""));
    assert_eq!(document.first().command.arguments, ["ls\u{a0}-l"]);
    assert!(document.warnings[0].value.contains("no-break space"));
}

#[test]
fn paths_are_trimmed_and_read_in_any_order() {
    let program = "<Error>e</Error><UserName>u</UserName><Output> o </Output><Input>i</Input>\
                   <WorkingDirectory>w</WorkingDirectory>";
    let command = job(program, "").command;
    let paths = [command.input, command.output, command.error, command.working_directory];
    assert_eq!(paths.map(Option::unwrap), ["i", "o", "e", "w"]);
    assert_eq!(command.user.unwrap().value, "u");
}

#[test]
fn invalid_variable_names_are_refused() {
    for name in ["", "1A", "A=B", "A B", "A-B", "é"] {
        let program = format!("<Environment name='{name}'>v</Environment>");
        assert_refused(&document(&program, "", ""), 2, "a variable name");
    }
    assert_refused(&document("<Environment>v</Environment>", "", ""), 2, "a name attribute");
}

#[test]
fn two_answers_to_one_question_are_refused() {
    assert_refused(&document("\n<Executable>y</Executable>", "", ""), 3, "twice, first on line 2");
    let program = "<Environment name='A'>1</Environment><Environment name='A'>2</Environment>";
    assert_refused(&document(program, "", ""), 2, "the variable \"A\" is given twice");
}

#[test]
fn what_no_program_can_receive_is_refused() {
    assert_refused(&document("<Argument>a\0</Argument>", "", ""), 2, "NUL");
    let argument = |length| format!("<Argument>{}</Argument>", "a".repeat(length));
    assert_eq!(job(&argument(131_071), "").command.arguments[0].len(), 131_071);
    assert_refused(&document(&argument(131_072), "", ""), 2, "limit of 131071");
}

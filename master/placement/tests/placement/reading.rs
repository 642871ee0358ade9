use topcluster_placement::{Grouping, Network, Threshold, clustered_svg};

fn read(text: &str) -> (Option<String>, Vec<(usize, usize, f64)>) {
    let network = Network::read(text).unwrap();
    (network.labels.map(|labels| labels.join(" ")), network.latencies.pairs().collect())
}

fn refusal(text: &str) -> String {
    let error = Network::read(text).unwrap_err();
    format!("{}:{}: {error}", error.line, error.column.unwrap_or(0))
}

const PAIRS: [(usize, usize, f64); 3] = [(0, 1, 1.5), (0, 2, 4.0), (1, 2, 7.0)];

#[test]
fn labelled_forms_of_one_network_read_alike() {
    for text in [
        ",a,b,c\na,0,1,4\nb,2,0,7\nc,4,7,0",
        "host;a;b;c\r\na;0;1,5;4\r\nb;1,5;0;7\r\nc;4;7;0\r\n;;;\r\n",
        "Our latencies\n\n# ms\n\ta\tb\tc\na\t\t\t\nb\t1.5\t\t\nc\t4\t7\t",
        "HOST,A,B,C\na,0,1.5,4\nb,1.5,0,7\nc,4,7,0",
        "a b c\na 0 1.5 4\nb NA 0 7\nc - - 0",
        "a,b,c\n0,1.5,4\n0,0,7\n0,0,0",
        "a,0,1.5,4\nb,1.5,0,7\nc,4,7,0",
        ",c,a,b,,\na,4,0,1.5,,\nb,7,1.5,0,,\nc,0,4,7,,",
        "from,to,ms\na,b,1\nb,a,2\na,c,4\nfrom,to,ms\nb,c,7\nc,c,0",
        "a,b,1.5\na,c,4\nb,c,7",
        "when,RTT (ms),Source,To\nnoon,1.5,a,b\nnoon,4 ms, a ,\"c\"\nnoon,7,b,c\nnoon,,b,c",
    ] {
        assert_eq!(read(text), (Some("a b c".into()), PAIRS.into()), "{text}");
    }
}

#[test]
fn numbers_are_names_only_in_a_header_and_a_first_column() {
    assert_eq!(read("0 1.5 4\n1.5 0 7\n4 7 0"), (None, PAIRS.into()));
    assert_eq!(read(",1.5,4\n1.5,,7\n4,7,"), (None, PAIRS.into()));
    let named = (Some("0 1 2".into()), PAIRS.into());
    assert_eq!(read(",0,1,2\n0,0,1.5,4\n1,1.5,0,7\n2,4,7,0"), named);
    assert_eq!(read("0,1,1.5\n0,2,4\n1,2,7\n2,1,7"), named);
    assert_eq!(read("0,1,1.5\n0,2,4\n1,2,7"), named);
}

#[test]
fn a_bad_value_is_named_with_its_row_and_column() {
    for (text, message) in [
        ("0 1 2\n1 0 x\n2 3 0", r#"2:3: row 2, column 3: "x" is not a number"#),
        ("0 x 2\n1 0 3\n2 3 0", r#"1:2: row 1, column 2: "x" is not a number"#),
        ("0 1 2\n1 0 3\n2 x 0", r#"3:2: row 3, column 2: "x" is not a number"#),
        (",a,b\n\na,0,1\nb,-1,0", r#"4:2: row "b", column "a": "-1" is negative"#),
        ("from,to,ms\na,b,1e999", r#"2:3: from "a" to "b": "1e999" is too large"#),
        ("from;to;ms\na;b;1.5\na;c;1,234", r#"3:3: from "a" to "c": "1,234" has a comma"#),
        ("from,to,ms\na,b,1,5", "2:0: this row has 4 values where 3 are expected"),
        ("from,to,ms\na,,1", "2:2: a node's name is missing"),
        ("from,to,ms\n\"a,b,1\nb,c,1", "2:0: a quotation mark is never closed"),
        ("0 1 2 3\n1 0 2\n2 2 0 1\n3 1 1 0", "2:0: this row has 3 values where 4 are expected"),
        (",a,b,c\na,0,1,1\nb,1,0,1\nb,1,1,0", r#"4:1: "b" appears twice"#),
        (",a,b\na,0,1\nc,1,0", r#"3:1: "c" is not among the matrix's columns"#),
        ("from,to,ms\n", "1:0: there are no latencies in it"),
        ("", "1:0: there are no latencies in it"),
    ] {
        assert!(refusal(text).starts_with(message), "{text}\n{}", refusal(text));
    }
}

#[test]
fn a_column_that_is_missing_and_a_row_or_column_too_many_are_named() {
    for (text, message) in [
        ("from,to\nn1,n2\nn2,n3\nn1,n3", "1:0: there is no column for the latency"),
        ("from,to\n1,2\n2,3", "1:0: there is no column for the latency"),
        ("n1,n2\nn2,n3\nn1,n3", "1:0: there is no column for the latency"),
        ("src,dst,Gbit/s\nn1,n2,10", "1:0: there is no column for the latency"),
        ("from,ms\nn1,1\nn2,1", "1:0: there is no column for the second node"),
        (",n1,n2,Remarks\nn1,0,1,ok\nn2,1,0,ok", r#"1:4: the column "Remarks" is not among"#),
        ("host,Rack,n1,n2\nn1,1,0,1\nn2,2,1,0", r#"1:2: the column "Rack" is not among"#),
        (",a,b,c\na,0,1,1\nc,1,1,0", r#"1:3: the column "b" is not among"#),
        (",n1,n2\nn1,0,1\nn2,1,0\nTotal,1,1", r#"4:1: "Total" is not among"#),
        (",a,b,c\na,0,1,1\nb,1,0,1\nc,1,1,0\nTotal,2,2,2", r#"5:1: "Total" is not among"#),
        (",a,b,Total\na,0,1,1\nb,1,0,1\nTotal,1,1,2", r#"4:1: the row "Total" sums up others"#),
        ("a,0,1,1\nb,1,0,1\nc,1,1,0\nMean,1,1,1", r#"4:1: the row "Mean" sums up others"#),
        (",n1,n2\nn1,0,1,ok\nn2,1,0,ok", "2:4: a matrix must be square, and this has 2 rows of 3"),
        ("0 1 1 1\n1 0 1 1\n1 1 0 1\n1 1 1 0\n3 3 3 3", "5:0: a matrix must be square"),
    ] {
        assert!(refusal(text).starts_with(message), "{text}\n{}", refusal(text));
    }
    assert_eq!(read(",src,dst\nsrc,0,1\ndst,1,0").0.unwrap(), "src dst");
}

#[test]
fn no_jumble_of_cells_panics() {
    let parts = ["a", "b", "0", "1.5", "-", ",", ",", "\n", "\n", " ", ";", "\"", "from,to,ms\n"];
    let mut random = fastrand::Rng::with_seed(0);
    let mut jumble =
        || (0..random.usize(..16)).map(|_| parts[random.usize(..parts.len())]).collect();
    let networks = (0..20_000).filter_map(|_| Network::read(String::as_str(&jumble())).ok());
    let grouped = networks.map(|it| Grouping::new(&it.latencies, Threshold::Gap, None));
    assert!(grouped.filter(|it| !it.groups.is_empty()).count() > 0);
}

#[test]
fn every_node_needs_a_benchmark_time() {
    let network = Network::read("from,to,ms\na,b,1").unwrap();
    assert_eq!(network.read_benchmark("node,seconds\nb,2\na,3").unwrap(), [3.0, 2.0]);
    assert_eq!(network.read_benchmark("Time (s);Host;note\n2;b;old\n3;a").unwrap(), [3.0, 2.0]);
    let error = network.read_benchmark("b,2").unwrap_err();
    assert_eq!(error.to_string(), r#"node "a" has no benchmark time"#);
}

#[test]
fn the_picture_outlines_each_group_and_keeps_labels_as_text() {
    let network = Network::read("from,to,ms\n<a&,b,0.1\nc,d,0.1\nb,c,9").unwrap();
    let grouping = Grouping::new(&network.latencies, Threshold::Gap, None);
    let svg = clustered_svg(&network, &grouping, &[0]);
    assert_eq!(svg.matches("stroke='black'").count(), 2);
    assert!(svg.contains(">&lt;a&amp;</text>"));
}

#[test]
fn the_example_has_two_rooms() {
    let network =
        Network::read(include_str!("../../../../examples/latency/two-rooms.csv")).unwrap();
    assert_eq!(
        Grouping::new(&network.latencies, Threshold::Gap, None).group_of,
        [0, 0, 0, 1, 1, 1]
    );
}

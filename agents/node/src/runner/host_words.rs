//! Puts the options of a guest's command into the host's terms.

use std::ffi::OsString;

use topcluster_protocol::node::Peer;

use crate::additions::hidden_from_host;
use crate::stand_in::operand;

pub(super) fn translate_options(words: &mut [OsString], peers: &[Peer]) {
    // These only expand or compress a list of names, whatever they name.
    let is_about_lists = |word: &OsString| {
        word.to_str().is_some_and(|it| it == "hostnames" || it.starts_with("hostlist"))
    };
    if words.first().is_some_and(|name| name == "scontrol") && words.iter().any(is_about_lists) {
        return;
    }
    let end = operand(words).unwrap_or(words.len());
    let mut follows_export = false;
    for word in &mut words[..end] {
        name_hosts(word, peers);
        if follows_export || word.as_encoded_bytes().starts_with(b"--export=") {
            export_hidden(word);
        }
        follows_export = word == "--export";
    }
}

/// A variable that is named without a value is in the command's environment under its hidden name.
fn export_hidden(word: &mut OsString) {
    let Some(text) = word.to_str() else { return };
    let (option, list) =
        text.strip_prefix("--export=").map_or(("", text), |list| ("--export=", list));
    let item =
        |item: &str| if item.contains('=') { item.into() } else { hidden_from_host(item.as_ref()) };
    let items = Vec::from_iter(list.split(',').map(item)).join(",".as_ref() as &std::ffi::OsStr);
    *word = OsString::from_iter([option.as_ref(), &*items]);
}

/// Replaces the names of the job's VMs with those of their hosts, as in `-w $(hostname)`.
pub(super) fn name_hosts(word: &mut OsString, peers: &[Peer]) {
    let Some(text) = word.to_str() else { return };
    let translate = |part: &str| {
        let name = part.trim_end_matches([',', '=']);
        let name = name.strip_prefix("-w").or(name.strip_prefix("-x")).unwrap_or(name);
        let peer = peers.iter().find(|peer| peer.name == name && !peer.host.is_empty());
        peer.map_or_else(|| part.into(), |peer| part.replace(name, &peer.host))
    };
    *word = String::from_iter(text.split_inclusive([',', '=']).map(translate)).into();
}

#[cfg(test)]
mod tests {
    use topcluster_model::NodeKind;

    use super::*;

    #[test]
    fn an_export_list_names_what_is_hidden() {
        let mut words =
            ["srun", "--export=A,LD_X,LD_Y=1", "--export", "LD_X", "a", "--export=LD_X"]
                .map(OsString::from);
        translate_options(&mut words, &[]);
        assert_eq!(
            words[1..4],
            ["--export=A,TOPCLUSTER_GUEST_LD_X,LD_Y=1", "--export", "TOPCLUSTER_GUEST_LD_X"]
        );
        assert_eq!(words[5], "--export=LD_X");
    }

    #[test]
    fn only_whole_names_of_vms_become_their_hosts() {
        let peer = |name: &str, host: &str| {
            let (name, host) = (name.into(), host.into());
            Peer {
                name,
                host,
                address: [10, 0, 0, 1].into(),
                cores: 1,
                router: None,
                kind: NodeKind::Virtual,
            }
        };
        let peers = [peer("s-vm1", "n1"), peer("s-vm2", "n2")];
        for (given, expected) in [
            ("--nodelist=s-vm1,s-vm2", "--nodelist=n1,n2"),
            ("-ws-vm2", "-wn2"),
            ("s-vm12", "s-vm12"),
            ("out-s-vm1.txt", "out-s-vm1.txt"),
        ] {
            let mut word = given.into();
            name_hosts(&mut word, &peers);
            assert_eq!(word, expected);
        }
    }
}

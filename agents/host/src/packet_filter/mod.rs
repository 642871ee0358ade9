//! What a guest may send, as a classic BPF program that `tc` puts on its tap device.
//!
//! Unlike a firewall's rules, it is replaced in one step, ends with the device, and is not
//! flushed when the admin reloads the host's firewall.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use nix::libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD,
    BPF_LEN, BPF_RET, BPF_W,
};
use topcluster_protocol::destination::Destination;

use crate::addresses::{MAC_PREFIX, tap_of};
use crate::tc::{self, TcError};

/// The code, the jumps if true and if false, and the operand.
#[derive(Clone, Copy)]
struct Instruction(u32, usize, usize, u32);

const PASS: Instruction = Instruction(BPF_RET, 0, 0, 0);
const DROP: Instruction = Instruction(BPF_RET, 0, 0, 2);
const LONGEST_JUMP: usize = 255;

/// The width and offset of a part of the Ethernet frame.
#[derive(Clone, Copy)]
struct Field(u32, u32);

const LENGTH: Field = Field(BPF_LEN, 0);
/// `SKF_AD_VLAN_TAG_PRESENT`: the kernel has taken a tag out of the frame by now.
const IS_TAGGED: Field = Field(BPF_ABS | BPF_W, 0xffff_f030);
/// Its first byte.
const DESTINATION_MAC: Field = byte(0);
const SOURCE_MAC: [Field; 2] = [half(6), word(8)];
const ETHER_TYPE: Field = half(12);
const ARP_FORMAT: [Field; 2] = [word(14), half(18)];
const ARP_SENDER_MAC: [Field; 2] = [half(22), word(24)];
const ARP_SENDER: Field = word(28);
const VERSION_AND_HEADER_LENGTH: Field = byte(14);
const FRAGMENT: Field = half(20);
const PROTOCOL: Field = byte(23);
const SOURCE: Field = word(26);
const DESTINATION: Field = word(30);
const SOURCE_PORT: Field = half(34);
const DESTINATION_PORT: Field = half(36);
const TCP_FLAGS: Field = byte(47);
const TCP: u32 = 6;
const UDP: u32 = 17;

const fn byte(offset: u32) -> Field {
    Field(BPF_ABS | BPF_B, offset)
}

const fn half(offset: u32) -> Field {
    Field(BPF_ABS | BPF_H, offset)
}

const fn word(offset: u32) -> Field {
    Field(BPF_ABS | BPF_W, offset)
}

/// Tests that a field's bits under a mask lie in a range.
#[derive(Clone)]
struct Test(Field, u32, RangeInclusive<u32>);

impl Field {
    fn load(self) -> Instruction {
        Instruction(BPF_LD | self.0, 0, 0, self.1)
    }

    fn is(self, value: u32) -> Test {
        self.within(value..=value)
    }

    fn within(self, range: RangeInclusive<u32>) -> Test {
        Test(self, u32::MAX, range)
    }

    /// A load past the frame's end would pass the frame, so every rule tests the length first.
    fn is_there(self) -> Test {
        let width = match self.0 & (BPF_B | BPF_H) {
            BPF_B => 1,
            BPF_H => 2,
            _ => 4,
        };
        LENGTH.within(self.1 + width..=u32::MAX)
    }
}

/// Runs `then` if all tests hold, and skips it otherwise.
fn when(tests: &[Test], then: &[Instruction]) -> Vec<Instruction> {
    tests.iter().rev().fold(then.to_vec(), |rest, Test(field, mask, range)| {
        let mut test = vec![field.load()];
        test.extend((*mask != u32::MAX).then_some(Instruction(BPF_ALU | BPF_AND, 0, 0, *mask)));
        test.push(Instruction(BPF_JMP | BPF_JGE, 0, rest.len() + 1, *range.start()));
        test.push(Instruction(BPF_JMP | BPF_JGT, rest.len(), 0, *range.end()));
        [test, rest].concat()
    })
}

fn drop_unless(tests: &[Test]) -> Vec<Instruction> {
    [when(tests, &[Instruction(BPF_JMP | BPF_JA, 0, 0, 1)]), vec![DROP]].concat()
}

/// Servers such as NFS's take a source port below 1024 for root's. A host's own firewall often keeps
/// users from link-local addresses, where clouds serve a machine's credentials.
fn as_ordinary_user(is_whole: &Test) -> Vec<Instruction> {
    let protocols = [TCP, UDP].map(|protocol| when(&[PROTOCOL.is(protocol)], &[PASS]));
    let tests = [
        // A broadcast or a multicast has the lowest bit of its first byte set.
        Test(DESTINATION_MAC, 1, 0..=0),
        DESTINATION.within(
            Ipv4Addr::new(1, 0, 0, 0).to_bits()..=Ipv4Addr::new(223, 255, 255, 255).to_bits(),
        ),
        is_whole.clone(),
        DESTINATION_PORT.is_there(),
        SOURCE_PORT.within(1024..=0xffff),
    ];
    let link_local = Test(DESTINATION, 0xffff_0000, 0xa9fe_0000..=0xa9fe_0000);
    let rule = when(&tests, &protocols.concat());
    [when(&[link_local], &[Instruction(BPF_JMP | BPF_JA, 0, 0, rule.len() as u32)]), rule].concat()
}

/// Besides all this, a guest may answer any TCP connection.
pub(crate) struct Reach<'a> {
    /// The guest may send anything to these.
    pub(crate) peers: &'a BTreeSet<Ipv4Addr>,
    pub(crate) destinations: &'a [Destination],
    /// It may connect to any machine, as an ordinary user may.
    pub(crate) is_open: bool,
    /// It may use a privileged source port towards `destinations`.
    pub(crate) may_be_root: bool,
}

pub(crate) struct PacketFilter {
    guest: Ipv4Addr,
    program: Vec<Instruction>,
}

impl PacketFilter {
    pub(crate) fn new(guest: Ipv4Addr, reach: &Reach) -> Self {
        let &Reach { peers, destinations, is_open, may_be_root } = reach;
        let own = guest.to_bits();
        let own_mac = |[high, low]: [Field; 2]| vec![high.is(MAC_PREFIX.into()), low.is(own)];
        let mut program = drop_unless(
            &[vec![DESTINATION.is_there(), IS_TAGGED.is(0)], own_mac(SOURCE_MAC)].concat(),
        );
        let arp = vec![
            ETHER_TYPE.is(0x806),
            ARP_FORMAT[0].is(0x1_0800),
            ARP_FORMAT[1].is(0x604),
            ARP_SENDER.is(own),
        ];
        program.extend(when(&[arp, own_mac(ARP_SENDER_MAC)].concat(), &[PASS]));
        // IP options are refused, since they could reroute a packet and would move the ports.
        program.extend(drop_unless(&[
            ETHER_TYPE.is(0x800),
            VERSION_AND_HEADER_LENGTH.is(0x45),
            SOURCE.is(own),
        ]));

        program.push(DESTINATION.load());
        for group in Vec::from_iter(peers).chunks(LONGEST_JUMP) {
            let compare = |(to_pass, peer): (usize, &&Ipv4Addr)| {
                Instruction(BPF_JMP | BPF_JEQ, to_pass + 1, 0, peer.to_bits())
            };
            program.extend(group.iter().enumerate().rev().map(compare));
            program.extend([Instruction(BPF_JMP | BPF_JA, 0, 0, 1), PASS]);
        }

        let is_whole = Test(FRAGMENT, 0x3fff, 0..=0);
        // Every segment but the first of a connection has ACK or RST.
        let answers = Test(TCP_FLAGS, 0x14, 1..=0x14);
        let answers = [PROTOCOL.is(TCP), is_whole.clone(), TCP_FLAGS.is_there(), answers];
        program.extend(when(&answers, &[PASS]));
        if !may_be_root {
            // A later fragment could overwrite the port, and other protocols could carry one.
            let ordinary =
                [is_whole.clone(), DESTINATION_PORT.is_there(), SOURCE_PORT.within(1024..=0xffff)];
            let protocols = [TCP, UDP].map(|it| when(&[PROTOCOL.is(it)], &drop_unless(&ordinary)));
            program.extend(protocols.concat());
            let others = [0..=0, 2..=TCP - 1, TCP + 1..=UDP - 1, UDP + 1..=255];
            program.extend(others.map(|range| when(&[PROTOCOL.within(range)], &[DROP])).concat());
        }
        for Destination { addresses, ports } in destinations {
            let address =
                DESTINATION.within(addresses.start().to_bits()..=addresses.end().to_bits());
            let Some(ports) = ports else {
                program.extend(when(&[address], &[PASS]));
                continue;
            };
            let port = DESTINATION_PORT.within((*ports.start()).into()..=(*ports.end()).into());
            let protocols = [TCP, UDP].map(|protocol| when(&[PROTOCOL.is(protocol)], &[PASS]));
            program.extend(when(
                &[address, is_whole.clone(), DESTINATION_PORT.is_there(), port],
                &protocols.concat(),
            ));
        }

        if is_open {
            program.extend(as_ordinary_user(&is_whole));
        }
        program.push(DROP);
        Self { guest, program }
    }

    pub(crate) async fn install(&self, namespace: File) -> Result<(), TcError> {
        let text = |Instruction(code, yes, no, operand): &Instruction| {
            format!(",{code} {yes} {no} {operand}")
        };
        let (tap, count) = (tap_of(self.guest), self.program.len());
        let script = format!(
            "qdisc replace dev {tap} ingress\n\
             filter replace dev {tap} ingress pref 1 handle 1 protocol all bpf da bytecode \"{count}{}\"\n",
            self.program.iter().map(text).collect::<String>()
        );
        tc::run(&script, namespace).await
    }
}

#[cfg(test)]
mod tests;

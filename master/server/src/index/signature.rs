//! Which short runs of bytes some texts have, so that a search can pass over most texts unread.

/// Single bytes and pairs have bits of their own, since a short word has few runs to tell it by.
const PAIRS_FROM: usize = 256;
/// Runs of three and of four share these by a hash. Among digits, few runs of three are rare.
const HASHED_FROM: usize = PAIRS_FROM + 64 * 64;
const HASH_BITS: u32 = 14;
const BITS: usize = HASHED_FROM + (1 << HASH_BITS);
/// More of a word's bits would rule out little more.
const MOST_BITS_TESTED: usize = 32;

pub(super) struct Signature([u64; BITS / 64]);

/// The bits that the signature of any text with a certain word has.
pub(super) struct Probe(Vec<usize>);

impl Signature {
    pub(super) fn of(text: &[u8]) -> Self {
        let mut signature = Self([0; _]);
        signature.add(text);
        signature
    }

    pub(super) fn add(&mut self, text: &[u8]) {
        bits(text).for_each(|bit| self.0[bit / 64] |= 1 << (bit % 64));
    }
}

impl Probe {
    pub(super) fn of(word: &[u8]) -> Self {
        // These are spread over the word, since names often differ only at their ends.
        Self(bits(word).step_by((4 * word.len()).div_ceil(MOST_BITS_TESTED).max(1)).collect())
    }

    /// The bit that rules a signature out is tested first next time, since neighbouring signatures
    /// are alike, and each bit that is tested is a read from memory.
    pub(super) fn rules_out(&mut self, Signature(words): &Signature) -> bool {
        let clear = self.0.iter().position(|bit| words[bit / 64] & (1 << (bit % 64)) == 0);
        clear.inspect(|place| self.0.swap(0, *place)).is_some()
    }
}

fn bits(text: &[u8]) -> impl Iterator<Item = usize> {
    let hashed = |run: [u8; 4]| {
        HASHED_FROM
            + (u32::from_le_bytes(run).wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS)) as usize
    };
    let fours = text.windows(4).map(move |run| hashed([run[0], run[1], run[2], run[3]]));
    let threes = text.windows(3).map(move |run| hashed([run[0], run[1], run[2], 0]));
    let pairs = text.windows(2).map(|run| PAIRS_FROM + 64 * class(run[0]) + class(run[1]));
    fours.chain(threes).chain(pairs).chain(text.iter().map(|byte| usize::from(*byte)))
}

/// Small letters, digits and the usual punctuation all differ, and capitals share their classes.
fn class(byte: u8) -> usize {
    usize::from(if byte < b'`' { byte } else { byte - b'`' }) % 64
}

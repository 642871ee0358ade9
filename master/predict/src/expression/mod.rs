//! Arithmetic over a process's variables. Every value is a number, and 0 is false.

mod parse;

pub(crate) use parse::{is_name, parse};

/// Where a process keeps a variable.
pub(crate) type Slot = usize;

#[derive(Clone, Debug)]
pub(crate) enum Expression {
    Number(f64),
    Variable(Slot),
    Unary(fn(f64) -> f64, Box<Self>),
    Binary(fn(f64, f64) -> f64, Box<[Self; 2]>),
    Ternary(fn(f64, f64, f64) -> f64, Box<[Self; 3]>),
    /// Apart from the other operators, because it makes a loop's index periodic.
    Remainder(Box<[Self; 2]>),
}

impl Expression {
    pub(crate) fn value(&self, slots: &[f64]) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Variable(slot) => slots[*slot],
            Self::Unary(apply, operand) => apply(operand.value(slots)),
            Self::Binary(apply, of) => apply(of[0].value(slots), of[1].value(slots)),
            Self::Ternary(apply, of) => {
                apply(of[0].value(slots), of[1].value(slots), of[2].value(slots))
            }
            // Never negative, so that `(rank - 1) % size` closes a ring.
            Self::Remainder(of) => of[0].value(slots).rem_euclid(of[1].value(slots)),
        }
    }

    /// Visits each variable that is read, with the divisor if it is read as `variable % divisor`.
    pub(crate) fn visit_reads(&self, visit: &mut impl FnMut(Slot, Option<&Self>)) {
        let operands: &[Self] = match self {
            Self::Number(_) => &[],
            Self::Variable(slot) => return visit(*slot, None),
            Self::Unary(_, operand) => std::slice::from_ref(operand),
            Self::Binary(_, operands) => &operands[..],
            Self::Ternary(_, operands) => &operands[..],
            Self::Remainder(operands) => match &**operands {
                [Self::Variable(slot), divisor] => {
                    visit(*slot, Some(divisor));
                    &operands[1..]
                }
                both => both,
            },
        };
        operands.iter().for_each(|operand| operand.visit_reads(visit));
    }
}

/// `value`, if it is a whole number from 0 to `most` but for rounding.
pub(crate) fn whole(value: f64, most: u64) -> Option<u64> {
    let nearest = (value + 0.5) as u64;
    ((value - nearest as f64).abs() < 1e-6 && nearest <= most).then_some(nearest)
}

#[derive(Clone, Copy)]
enum Function {
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
    Ternary(fn(f64, f64, f64) -> f64),
}

const FUNCTIONS: [(&str, Function); 13] = [
    ("abs", Function::Unary(f64::abs)),
    ("ceil", Function::Unary(f64::ceil)),
    ("floor", Function::Unary(f64::floor)),
    ("round", Function::Unary(f64::round)),
    ("sqrt", Function::Unary(f64::sqrt)),
    ("log", Function::Unary(f64::ln)),
    ("log2", Function::Unary(f64::log2)),
    ("rows", Function::Unary(rows)),
    ("min", Function::Binary(f64::min)),
    ("max", Function::Binary(f64::max)),
    ("xor", Function::Binary(|a, b| (a as u64 ^ b as u64) as f64)),
    ("if", Function::Ternary(|test, yes, no| if test == 0.0 { no } else { yes })),
    ("share", Function::Ternary(share)),
];

/// Of the squarest grid of `cells` that has no more rows than columns.
fn rows(cells: f64) -> f64 {
    let Some(cells) = whole(cells, 1 << 16) else { return f64::NAN };
    (1..=cells.isqrt()).rfind(|rows| cells % rows == 0).map_or(f64::NAN, |rows| rows as f64)
}

/// How many of `items` go to `part` of `parts`, when the first parts take the remainder.
fn share(items: f64, parts: f64, part: f64) -> f64 {
    (items / parts).floor() + f64::from(part < items % parts)
}

//! A parsed expression, and how it is evaluated.

pub(crate) type Slot = usize;

#[derive(Clone, Debug)]
pub(crate) enum Expression {
    Number(f64),
    Variable(Slot),
    Unary(fn(f64) -> f64, Box<Self>),
    Binary(fn(f64, f64) -> f64, Box<[Self; 2]>),
    Ternary(fn(f64, f64, f64) -> f64, Box<[Self; 3]>),
    /// This is kept apart from the other operators, because it makes a loop's index periodic.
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
            // The remainder is never negative, so that `(rank - 1) % size` closes a ring.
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

/// Returns `value` if, apart from rounding, it is a whole number from 0 to `most`.
pub(crate) fn whole(value: f64, most: u64) -> Option<u64> {
    let nearest = (value + 0.5) as u64;
    ((value - nearest as f64).abs() < 1e-6 && nearest <= most).then_some(nearest)
}

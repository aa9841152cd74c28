//! Ranges of integers.

/// Both ends are included. Arithmetic saturates, far outside any 64-bit range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub lo: i128,
    pub hi: i128,
}

pub const FAR: i128 = 1 << 110;

impl Interval {
    pub fn new(lo: i128, hi: i128) -> Interval {
        Interval { lo: lo.clamp(-FAR, FAR), hi: hi.clamp(-FAR, FAR) }
    }

    pub fn point(value: i128) -> Interval {
        Interval::new(value, value)
    }

    pub fn of_type(bits: u32, signed: bool) -> Interval {
        let lo = if signed { -(1 << (bits - 1)) } else { 0 };
        Interval::new(lo, lo + (1 << bits) - 1)
    }

    pub fn is_empty(self) -> bool {
        self.lo > self.hi
    }

    pub fn count(self) -> i128 {
        self.hi - self.lo + 1
    }

    pub fn contains(self, other: Interval) -> bool {
        self.lo <= other.lo && other.hi <= self.hi
    }

    pub fn meet(self, other: Interval) -> Interval {
        Interval { lo: self.lo.max(other.lo), hi: self.hi.min(other.hi) }
    }

    pub fn hull(self, other: Interval) -> Interval {
        Interval { lo: self.lo.min(other.lo), hi: self.hi.max(other.hi) }
    }

    /// An end that has saturated stays so: its true value is unknown.
    pub fn plus(self, other: Interval) -> Interval {
        let lo = if self.lo.min(other.lo) == -FAR { -FAR } else { self.lo + other.lo };
        Interval::new(lo, if self.hi.max(other.hi) == FAR { FAR } else { self.hi + other.hi })
    }

    pub fn times(self, factor: i128) -> Interval {
        // Nearly all values fit in 64 bits, where a product needs no check.
        let times = |end: i128| match (i64::try_from(end), i64::try_from(factor)) {
            (Ok(end), Ok(factor)) => i128::from(end) * i128::from(factor),
            _ => end.saturating_mul(factor),
        };
        let (a, b) = (times(self.lo), times(self.hi));
        Interval::new(a.min(b), a.max(b))
    }

    /// The integers whose product with `factor` lies in this interval.
    pub fn over(self, factor: i128) -> Interval {
        let (this, factor) = if factor < 0 { (self.times(-1), -factor) } else { (self, factor) };
        let lo = if this.lo == -FAR { -FAR } else { -(-this.lo).div_euclid(factor) };
        Interval::new(lo, if this.hi == FAR { FAR } else { this.hi.div_euclid(factor) })
    }

    /// The multiple of `window`'s size that moves all of this interval into it.
    pub fn shift_into(self, window: Interval) -> Option<i128> {
        if window.contains(self) {
            return Some(0);
        }
        let shift = -(self.lo - window.lo).div_euclid(window.count()) * window.count();
        (self.lo > -FAR && self.hi < FAR && self.hi + shift <= window.hi).then_some(shift)
    }
}

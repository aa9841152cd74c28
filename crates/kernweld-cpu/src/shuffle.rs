//! Random orders that take no memory.

/// A permutation of `0..count`: a walk from some start, in steps that share no factor with the count.
#[derive(Clone, Copy)]
pub struct Order {
    count: u64,
    start: u64,
    step: u64,
}

impl Order {
    pub fn new(count: u64, random: Option<&mut fastrand::Rng>) -> Order {
        let Some(random) = random.filter(|_| count > 1) else { return Order { count, start: 0, step: 1 } };
        let mut step = random.u64(1..count);
        while gcd(step, count) != 1 {
            step += 1;
        }
        Order { count, start: random.u64(..count), step }
    }

    pub fn at(&self, index: u64) -> u64 {
        if (self.start, self.step) == (0, 1) {
            return index;
        }
        ((u128::from(index) * u128::from(self.step) + u128::from(self.start)) % u128::from(self.count)) as u64
    }
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

//! What a trial has shown of a lifted kernel, and what is concluded from all its trials.

use serde::{Deserialize, Serialize};

/// Each text is a clause.
#[derive(Clone, Debug)]
pub enum Finding {
    Undecided(String),
    /// The original changed some bytes, and the twin gave the same.
    Matched,
    Differed(String),
}

impl Finding {
    /// Keeps the weightier of the two.
    pub fn add(&mut self, other: Finding) {
        if matches!((&*self, &other), (Finding::Undecided(_), _) | (Finding::Matched, Finding::Differed(_))) {
            *self = other;
        }
    }

    /// Whether another of the kernel's nodes is worth trying in the same launch.
    pub fn invites_more(&self, has_time: bool) -> bool {
        match self {
            Finding::Undecided(_) => true,
            Finding::Matched => has_time,
            Finding::Differed(_) => false,
        }
    }
}

impl From<kernweld_device::Error> for Finding {
    fn from(error: kernweld_device::Error) -> Finding {
        Finding::Undecided(error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Proven,
    /// It is not used, but is tried again at later checks.
    Undecided(String),
    Refuted(String),
}

impl Verdict {
    pub fn read(bytes: &[u8]) -> Option<Verdict> {
        serde_json::from_slice(bytes).ok()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it holds only text")
    }

    /// Why the lifted code may not be used.
    pub fn objection(&self) -> Option<String> {
        match self {
            Verdict::Proven => None,
            Verdict::Undecided(why) => Some(format!("its lifted code could not be checked, as {why}")),
            Verdict::Refuted(how) => Some(format!("its lifted code failed its check: {how}")),
        }
    }
}

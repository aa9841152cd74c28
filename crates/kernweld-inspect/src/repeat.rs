//! Calls that a program keeps making outside any graph, and what has become of them.

use crate::explanation::{Census, commonest, counted};
use serde::Serialize;
use std::fmt::{Display, Formatter, Result};

/// Its JSON is part of the command's interface: add fields, and change none.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Repeat {
    /// In one round.
    pub calls: usize,
    pub census: Census,
    pub streams: usize,
    /// The call that came after its latest round, unless other rounds always have.
    pub ends_with: Option<String>,
    pub standing: Standing,
    /// Why it was given up.
    pub why: Option<String>,
    /// How many rounds ran as a graph, how many were let through, and how many were held in part and then released.
    pub held: u64,
    pub passed: u64,
    pub departures: u64,
    /// The program's time for each of its calls in the latest trial: with the rounds let through, and held.
    pub seconds_a_call: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    #[default]
    Found,
    OnTrial,
    Held,
    NoFaster,
    MayBlock,
    TooShort,
    GivenUp,
}

impl Repeat {
    /// One line.
    pub fn to_json(&self) -> String {
        serde_json::json!({"repeat": self}).to_string()
    }
}

impl Display for Repeat {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "a repeat of {}", counted(self.calls, "call", "calls"))?;
        if self.streams > 1 {
            write!(out, " on {} streams", self.streams)?;
        }
        write!(out, " ({})", commonest(&self.census))?;
        self.ends_with.iter().try_for_each(|call| write!(out, ", ended by {call}"))?;
        match self.standing {
            Standing::Found => {}
            Standing::OnTrial => out.write_str(": on trial")?,
            Standing::Held => out.write_str(": held back")?,
            Standing::NoFaster => out.write_str(": let through, as holding it back is no faster")?,
            Standing::MayBlock => out.write_str(": let through, as something in it or ahead of it might block")?,
            Standing::TooShort => out.write_str(": let through, as one launch has nothing to fuse with")?,
            Standing::GivenUp => out.write_str(": given up")?,
        }
        self.why.iter().try_for_each(|why| write!(out, ", as {why}"))?;
        if let Some([passed, held]) = self.seconds_a_call {
            write!(out, "; {:.2} µs a call let through, {:.2} µs held", passed * 1e6, held * 1e6)?;
        }
        match self.held + self.passed + self.departures {
            0 => Ok(()),
            rounds => write!(out, "; {} of {rounds} rounds ran as a graph", self.held),
        }
    }
}

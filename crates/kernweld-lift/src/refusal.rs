//! Why a kernel is not lifted.

use crate::cubin::Damaged;
use std::fmt;

/// Reads as the end of "the kernel stays as it is, because ...".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: String,
    /// The one at fault, if one is.
    pub instruction: Option<Culprit>,
    /// Whether trying again may go better, as after a time limit. Such a refusal is not one to cache.
    pub is_transient: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culprit {
    /// Its opcode and modifiers, such as `ISETP.GE.U32.AND`.
    pub form: String,
    /// As `nvdisasm` prints it.
    pub text: String,
    /// From the start of the kernel.
    pub offset: u32,
}

impl Refusal {
    pub(crate) fn because(reason: impl Into<String>) -> Refusal {
        Refusal { reason: reason.into(), instruction: None, is_transient: false }
    }

    pub(crate) fn transient(reason: impl Into<String>) -> Refusal {
        Refusal { is_transient: true, ..Refusal::because(reason) }
    }
}

impl From<Damaged> for Refusal {
    fn from(damaged: Damaged) -> Refusal {
        Refusal::because(damaged.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.instruction {
            Some(Culprit { text, offset, .. }) => write!(f, "`{text}` at {offset:#x} is not lifted: {}", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

impl std::error::Error for Refusal {}

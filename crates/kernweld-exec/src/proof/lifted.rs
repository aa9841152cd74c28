//! A kernel's lifted code, with its twin and its verdict.

use super::bench::Code;
use super::leeway::Leeway;
use super::oblivious::is_oblivious;
use super::sandbox;
use super::verdict::{Finding, Verdict};
use crate::background::CHORES;
use crate::source::Origin;
use crate::{Engine, MachineCode, demangled, fingerprint};
use blake3::Hash;
use kernweld_compiler::Kernel;
use kernweld_ir::Header;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// How many launches may leave a kernel undecided before its graphs are compiled without it.
const MOST_TRIES: u32 = 3;

pub struct Lifted {
    pub kernel: Arc<Kernel>,
    /// Of the lifted code, and not of its twin.
    pub(super) header: Header,
    /// In the header's order.
    pub variables: Vec<Range<u64>>,
    /// Where the address of its graph's words lies among its arguments, if it sets a condition.
    pub words_at: Option<u32>,
    pub(super) twin: Code,
    pub(super) leeway: Leeway,
    pub(super) is_oblivious: bool,
    key: Hash,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    verdict: Option<Verdict>,
    tries: u32,
    /// Why the latest try decided nothing, while there is no verdict.
    doubt: Option<Verdict>,
    /// Why the compiler may not have it. That lasts, even if it is proven later for the next process.
    objection: Option<String>,
    /// The objection came when the compiler may have had it already.
    was_withdrawn: bool,
}

impl Lifted {
    /// `cubin` is the hash of the file that `code` was lifted from.
    pub fn new(
        engine: &Engine,
        code: kernweld_ir::Kernel,
        words_at: Option<u32>,
        cubin: Hash,
        origin: &dyn Origin,
    ) -> Result<Lifted, String> {
        let is_only_planned = engine.settings.machine_code == MachineCode::Planned;
        if code.header.is_lifted && engine.device.info().target.sm.is_none() && !is_only_planned {
            return Err("it is lifted from machine code, which the CPU device never runs".into());
        }
        let code = engine.settings.plant.map(|fault| fault.plant_in(&code)).unwrap_or(code);
        let header = code.header.clone();
        let locate = |(name, bytes): &(kernweld_ptx::Word, u64)| {
            let address = origin.variable(name).ok_or_else(|| format!("its variable {name} cannot be found"))?;
            Ok(address..address.saturating_add(*bytes))
        };
        let variables: Vec<_> = header.variables.iter().map(locate).collect::<Result<_, String>>()?;
        let addresses = header.variables.iter().zip(&variables).map(|((name, _), place)| (name.clone(), place.start));

        let twin = Code::new(&header.name, sandbox::twin(&code)?);
        let key = fingerprint::of_verdict(engine, cubin, twin.text());
        let verdict = engine.cache.get(key).filter(|_| !is_only_planned).and_then(|bytes| Verdict::read(&bytes));
        let record = Record { objection: verdict.as_ref().and_then(Verdict::objection), verdict, ..Record::default() };
        Ok(Lifted {
            leeway: Leeway::of(&code),
            is_oblivious: is_oblivious(&code),
            kernel: Arc::new(Kernel::lifted(Arc::new(code), Arc::new(addresses.collect()))),
            header,
            variables,
            words_at,
            twin,
            key,
            record: Mutex::new(record),
        })
    }

    pub fn objection(&self) -> Option<String> {
        self.record.lock().objection.clone()
    }

    /// Whether the compiler may have it, though it has yet to be proven.
    pub fn is_pending(&self) -> bool {
        self.record.lock().verdict.is_none()
    }

    /// Why it has been tried and is neither proven nor refuted, if it is so.
    pub fn doubt(&self) -> Option<String> {
        let record = self.record.lock();
        record.verdict.as_ref().or(record.doubt.as_ref()).filter(|it| matches!(it, Verdict::Undecided(_)))?.objection()
    }

    pub(super) fn is_proven(&self) -> bool {
        self.record.lock().verdict == Some(Verdict::Proven)
    }

    pub(super) fn is_worth_trying(&self) -> bool {
        !matches!(self.record.lock().verdict, Some(Verdict::Refuted(_)))
    }

    pub(super) fn was_withdrawn(&self) -> bool {
        self.record.lock().was_withdrawn
    }

    /// Takes in what one launch has shown.
    pub(super) fn note(&self, engine: &Arc<Engine>, finding: Finding) {
        let mut record = self.record.lock();
        record.tries += 1;
        let verdict = match (finding, &record.verdict) {
            (_, Some(Verdict::Refuted(_))) | (Finding::Matched, Some(Verdict::Proven)) => return,
            (Finding::Differed(how), _) => Verdict::Refuted(how),
            (Finding::Matched, _) => Verdict::Proven,
            (Finding::Undecided(why), None) if record.tries >= MOST_TRIES => Verdict::Undecided(why),
            (Finding::Undecided(why), _) => return record.doubt = Some(Verdict::Undecided(why)),
        };
        if let (None, Some(objection)) = (&record.objection, verdict.objection()) {
            self.announce(&objection, record.verdict.is_some());
            (record.objection, record.was_withdrawn) = (Some(objection), true);
            engine.withdrawn.fetch_add(1, SeqCst);
        }
        let (engine, key, bytes) = (engine.clone(), self.key, record.verdict.insert(verdict).to_bytes());
        CHORES.after(Duration::ZERO, move || engine.cache.put(key, &bytes));
    }

    /// If the code has been trusted, the program's results may have suffered, and its user must hear of that.
    fn announce(&self, objection: &str, was_trusted: bool) {
        let name = demangled(&self.header.name);
        if was_trusted {
            crate::inspect::say(&format!(
                "kernweld: {name} runs as it was from now on, and earlier fused runs of it may have been wrong: {objection}\n"
            ));
        } else {
            tracing::warn!("{name} runs as it is: {objection}");
        }
    }
}

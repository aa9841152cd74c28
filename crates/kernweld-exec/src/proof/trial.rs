//! Tries one launch of a kernel against its twin.
//!
//! The twin runs first, on copies. Then the original runs as the program asked, and every piece of memory that either
//! could reach must have the checksum that the twin foretold.
//!
//! That proves nothing if no byte changed, as when a kernel writes the same results at every launch. Then both run again
//! with their pointers moved to copies, in which every word that the twin does not read is scrambled. That is safe for
//! the original, which has no sandbox, because it has just run on these very inputs and changed nothing, and because the
//! twin has shown that with those arguments all writes go to the copies.
//!
//! A kernel that adds zeros changes nothing even then. If data decides none of its addresses and branches, both run once
//! more, on made-up numbers.
//!
//! A setter's original runs in its `probe`, so that its handles are compared as words.

use super::bench::{Bench, Layout};
use super::lifted::Lifted;
use super::probe::Probe;
use super::table::{self, ENTRY_BYTES, Extras, MOST_ROUNDS, Mishap, Piece, Report};
use super::verdict::Finding;
use crate::snapshot::words;
use kernweld_device::{KernelRef, Launch, Result, Work};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How many times a twin may ask for more memory.
const MOST_ATTEMPTS: usize = 8;

/// An error ends a trial early, with what it has found.
type Step<T> = std::result::Result<T, Finding>;

fn undecided<T>(why: impl Into<String>) -> Step<T> {
    Err(Finding::Undecided(why.into()))
}

/// The program's launch is half made, and must go on whatever becomes of a step. The panic hook has reported a fault.
fn contained<T>(step: impl FnOnce() -> Step<T>) -> Step<T> {
    catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|_| undecided("kernweld failed"))
}

/// A node as the program asked for it.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub launch: &'a Launch<KernelRef>,
    /// A lifted setter's, which runs in place of the launch's own code.
    pub probe: Option<&'a Probe>,
}

impl Asked<'_> {
    /// The memory that it touches is live, as for the bench.
    fn submit(self, bench: &Bench) -> Result<()> {
        self.probe.map_or_else(|| bench.submit(Work::Kernel(self.launch.clone())), |probe| bench.run(&probe.commands))
    }
}

/// Submits `original` exactly once, whatever else happens. An error means that it, or earlier work, has failed.
///
/// # Safety
/// The memory that `original` touches stays live until it has run.
pub unsafe fn run(bench: &mut Bench, lifted: &Lifted, original: Asked) -> Result<Finding> {
    let (memory, mut outcome) = (bench.memory, None);
    if bench.catch_up().unwrap_or(false) {
        memory.while_nothing_is_freed(&mut || outcome = Some(Trial { bench, lifted, original }.run()));
    }
    outcome.unwrap_or_else(|| {
        original.submit(bench)?;
        Ok(Finding::Undecided("the work before it did not end in time".into()))
    })
}

struct Trial<'a, 'b> {
    bench: &'a mut Bench<'b>,
    lifted: &'a Lifted,
    original: Asked<'a>,
}

/// The checksums of a layout's pieces.
struct Forecast {
    layout: Layout,
    before: Vec<u64>,
    after: Vec<u64>,
}

impl Trial<'_, '_> {
    fn run(mut self) -> Result<Finding> {
        let forecast = contained(|| self.forecast());
        self.bench.queue.synchronize().ok();
        self.original.submit(self.bench)?;
        // A twin that went wrong where its original does too is not at fault. The program will hear of that itself.
        if !self.bench.catch_up().unwrap_or(false) {
            return Ok(Finding::Undecided("it failed, or did not end in time".into()));
        }
        let finding =
            forecast.and_then(|forecast| contained(|| self.judge(&forecast))).unwrap_or_else(|finding| finding);
        self.bench.queue.synchronize().ok();
        Ok(finding)
    }

    fn forecast(&mut self) -> Step<Forecast> {
        self.original.probe.iter().try_for_each(|probe| probe.settle_words(self.bench))?;
        let mut reach = self.bench.reach(&self.lifted.variables, &self.original.launch.args);
        for _ in 0..MOST_ATTEMPTS {
            let layout = self.bench.lay_out(&reach)?;
            self.bench.refresh(&layout)?;
            if self.lifted.leeway.needs_marks() {
                self.bench.clear_marks(&layout)?;
            }
            let report = self.run_twin(&layout, &layout.pieces, &self.original.launch.args, false)?;
            if report.is_clean() {
                let before = self.bench.sums(&layout, |piece| Some(piece.range.start))?;
                let copies = self.bench.sums(&layout, |piece| piece.copy)?;
                let pick =
                    |index: usize| if layout.pieces[index].copy.is_some() { copies[index] } else { before[index] };
                return Ok(Forecast { after: (0..before.len()).map(pick).collect(), layout, before });
            }
            // A refused access may be what caused the rest, so nothing is held against the twin while it can be helped.
            if report.refused.as_flattened().iter().filter(|&&address| reach.learn(address)).count() == 0 {
                return Err(blame(&report));
            }
        }
        undecided("it follows pointers to too many allocations")
    }

    /// Waits for it, and gives its report.
    fn run_twin(&self, layout: &Layout, pieces: &[Piece], args: &[u8], marks_reads: bool) -> Step<Report> {
        let (table, header) = (table::write(pieces), &self.lifted.header);
        let extras = Extras::after(header);
        let shared_bytes =
            header.shared_bytes.next_multiple_of(header.shared_alignment) + self.original.launch.shared_bytes;
        let mut args = args.to_vec();
        args.resize(header.argument_bytes as usize, 0);
        args.resize(extras.end as usize, 0);
        let mut set = |at: u32, bytes: &[u8]| args[at as usize..][..bytes.len()].copy_from_slice(bytes);
        set(extras.table, &layout.table.to_le_bytes());
        set(extras.marks, &layout.marks_bias().to_le_bytes());
        set(extras.first_step, &((table.len() as u32 - ENTRY_BYTES as u32) / 2).to_le_bytes());
        set(extras.shared_bytes, &shared_bytes.to_le_bytes());
        set(extras.marks_reads, &u32::from(marks_reads).to_le_bytes());
        args.extend(self.lifted.variables.iter().flat_map(|variable| variable.start.to_le_bytes()));

        let twin = Launch { kernel: self.lifted.twin.kernel()?, args: args.into(), ..self.original.launch.clone() };
        self.bench.upload(layout.table, &table)?;
        self.bench.submit(Work::Kernel(twin))?;
        Ok(Report::read(&self.bench.read(layout.table, table.len() as u64)?))
    }

    /// The original has run.
    fn judge(&self, Forecast { layout, before, after }: &Forecast) -> Step<Finding> {
        let found = self.bench.sums(layout, |piece| Some(piece.range.start))?;
        for (index, piece) in layout.pieces.iter().enumerate().filter(|&(index, _)| found[index] != after[index]) {
            if !self.lifted.leeway.excuses(self.bench, layout, piece)? {
                if self.may_alias(layout) {
                    return undecided("its memory may be mapped twice, which copies are not");
                }
                let how = if after[index] == before[index] {
                    "left bytes that the original changed"
                } else {
                    "gave other bytes"
                };
                let doubt =
                    if self.lifted.leeway.is_none() { "" } else { ", perhaps through the order of its atomics" };
                return Ok(Finding::Differed(format!(
                    "it {how}, among the {} at {:#x}{doubt}",
                    piece.bytes(),
                    piece.range.start
                )));
            }
        }
        if found != *before {
            Ok(Finding::Matched)
        } else if self.lifted.is_proven() {
            undecided("it changed no byte")
        } else {
            self.on_scrambled_copies(layout)
        }
    }

    fn may_alias(&self, layout: &Layout) -> bool {
        let is_known =
            |address| self.bench.memory.around(&[address]).around(address).any(|it| it.range.contains(&address));
        let is_variable = |address| self.lifted.variables.iter().any(|variable| variable.contains(&address));
        layout.pieces.iter().any(|piece| !is_known(piece.range.start) && !is_variable(piece.range.start))
    }

    fn on_scrambled_copies(&self, layout: &Layout) -> Step<Finding> {
        let Asked { launch, probe } = self.original;
        let (bench, (pieces, args)) = (&*self.bench, moved_to_copies(&layout.pieces, &launch.args));
        let sums = || bench.sums(layout, |piece| piece.copy);
        let run_twin = |marks_reads| match self.run_twin(layout, &pieces, &args, marks_reads)?.is_clean() {
            true => Ok(()),
            false => undecided("it changed no byte, and writes through pointers that are not its arguments"),
        };
        bench.refresh(layout)?;
        bench.clear_marks(layout)?;
        run_twin(true)?;

        // Gives nothing if neither changed a byte.
        let compare = |set_up: &dyn Fn() -> Result<()>| -> Step<Option<Finding>> {
            let set_up = || set_up().and_then(|()| probe.iter().try_for_each(|it| it.scramble_words(bench, layout)));
            set_up()?;
            let before = sums()?;
            run_twin(false)?;
            let foretold = sums()?;

            set_up()?;
            let moved = Launch { args: args.as_slice().into(), ..launch.clone() };
            match probe {
                Some(probe) => probe.run_on_copies(bench, layout, moved)?,
                None => bench.submit(Work::Kernel(moved))?,
            }
            match sums()? {
                found if found == foretold => Ok((found != before).then_some(Finding::Matched)),
                _ if !self.lifted.leeway.is_none() => undecided("it changed no byte"),
                _ => Ok(Some(Finding::Differed("it gave other bytes in scrambled memory".into()))),
            }
        };
        let finding = match compare(&|| bench.refresh(layout).and_then(|()| bench.scramble(layout)))? {
            None if self.lifted.is_oblivious => compare(&|| bench.invent(layout))?,
            finding => finding,
        };
        finding.map_or_else(|| undecided("it changed no byte"), Ok)
    }
}

/// A table in which the copies are at their own addresses and the program's memory is only read, and arguments for that.
fn moved_to_copies(pieces: &[Piece], args: &[u8]) -> (Vec<Piece>, Vec<u8>) {
    let copies = || pieces.iter().filter_map(|piece| Some((&piece.range, piece.copy?)));
    let mut moved: Vec<_> = pieces.iter().map(|piece| Piece { copy: None, ..piece.clone() }).collect();
    moved.extend(
        copies().map(|(range, copy)| Piece { range: copy..copy + (range.end - range.start), copy: Some(copy) }),
    );
    moved.sort_by_key(|piece| piece.range.start);

    let move_word = |word: u64| {
        let holder = pieces.iter().find(|piece| piece.range.contains(&word));
        let holder = holder.or_else(|| pieces.iter().find(|piece| piece.range.end == word));
        holder.and_then(|piece| Some(piece.copy? + (word - piece.range.start))).unwrap_or(word)
    };
    let tail = args.as_chunks::<8>().1.iter().copied();
    (moved, words(args).flat_map(|word| move_word(word).to_le_bytes()).chain(tail).collect())
}

fn blame(report: &Report) -> Finding {
    match (report.refused.first(), report.mishap) {
        (Some([address, _]), _) => {
            Finding::Differed(format!("it made an access at {address:#x}, which is misaligned or in no allocation"))
        }
        (_, Some(Mishap::OwnMemory)) => Finding::Differed("it left its shared or local memory".into()),
        (_, Some(Mishap::Trap)) => Finding::Differed("it trapped, or failed an assertion".into()),
        (_, Some(Mishap::OutOfFuel) | None) => Finding::Undecided(format!("a thread looped over {MOST_ROUNDS} times")),
    }
}

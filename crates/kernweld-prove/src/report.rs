//! Says how a campaign went.

use crate::campaign::Outcome;
use crate::compare::Mismatch;
use crate::generate::{self, Target};
use crate::tools::{in_parallel, machine_code_of};
use crate::trial::{Trial, Verdict};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// Finding a step's machine code takes half a second.
const MOST_TRACED: usize = 16;
const EXAMPLES_IN_GROUP: usize = 6;
const MOST_INSTRUCTIONS_SHOWN: usize = 24;
const PERCENT_TO_LIFT: usize = 99;

/// Whether enough were lifted, and nothing went wrong.
pub fn is_success(Outcome { trials, errors }: &Outcome) -> bool {
    let lifted = trials.iter().filter(|trial| trial.lifted.is_ok()).count();
    let is_fine = |trial: &Trial| matches!(trial.verdict, Verdict::Equal(_) | Verdict::NotRun);
    errors.is_empty() && 100 * lifted >= PERCENT_TO_LIFT * trials.len() && trials.iter().all(is_fine)
}

pub fn write(out: &mut impl Write, Outcome { trials, errors }: &Outcome) -> io::Result<()> {
    totals(out, trials)?;
    for (error, times) in grouped(errors.iter().map(|error| (error, ()))) {
        writeln!(out, "{} × {error}", times.len())?;
    }
    refusals(out, trials)?;
    failures(out, trials)?;
    forms(out, trials)?;
    mismatches(out, trials)
}

fn grouped<K: Ord, V>(items: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    items.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

fn commonest_first<K: Ord, V>(items: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups = Vec::from_iter(grouped(items));
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
    groups
}

fn totals(out: &mut impl Write, trials: &[Trial]) -> io::Result<()> {
    writeln!(out, "assembled as   kernels   lifted            equal  differ    fail unsound skipped")?;
    let by_setting = grouped(trials.iter().map(|trial| ((trial.setting.target, trial.setting.level), trial)));
    let rows = by_setting.into_iter().map(|((Target { sm }, level), trials)| (format!("sm_{sm} -O{level}"), trials));
    let random = |trial: &&Trial| trial.kernel.place.is_none() && trial.setting.target == Target::NATIVE;
    let sums = [("random sm_90", trials.iter().filter(random).collect()), ("all", trials.iter().collect())];
    for (title, trials) in rows.chain(sums.map(|(title, trials)| (title.to_owned(), trials))) {
        let lifted = trials.iter().filter(|trial| trial.lifted.is_ok()).count();
        let percent = 100.0 * lifted as f64 / trials.len().max(1) as f64;
        let count = |index| trials.iter().filter(|trial| column(&trial.verdict) == Some(index)).count();
        let counts: String = (0..5).map(|index| format!("{:8}", count(index))).collect();
        writeln!(out, "{title:14}{:8} {lifted:8} {percent:7.2}%{counts}", trials.len())?;
    }
    Ok(())
}

fn column(verdict: &Verdict) -> Option<usize> {
    match verdict {
        Verdict::NotRun => None,
        Verdict::Equal(_) => Some(0),
        Verdict::Differs(_) => Some(1),
        Verdict::Fails(_) => Some(2),
        Verdict::Unsound(_) => Some(3),
        Verdict::Skipped => Some(4),
    }
}

fn refusals(out: &mut impl Write, trials: &[Trial]) -> io::Result<()> {
    let refused = trials.iter().filter_map(|trial| Some((trial, trial.lifted.as_ref().err()?)));
    let keyed = refused.map(|(trial, refusal)| {
        let opcode = refusal.instruction.as_ref().and_then(|culprit| culprit.form.split('.').next());
        ((opcode, without_numbers(&refusal.reason)), (trial, refusal))
    });
    for (_, members) in commonest_first(keyed) {
        let (trial, refusal) = members[0];
        writeln!(out, "refused {}, such as {}: {refusal}", members.len(), trial.title())?;
    }
    Ok(())
}

fn failures(out: &mut impl Write, trials: &[Trial]) -> io::Result<()> {
    let keyed = trials.iter().filter_map(|trial| match &trial.verdict {
        Verdict::Fails(why) => Some((("lifted kernels fail", without_numbers(why)), (trial, why))),
        Verdict::Unsound(why) => Some((("originals fail", without_numbers(why)), (trial, why))),
        _ => None,
    });
    for ((whose, _), members) in commonest_first(keyed) {
        let titles: Vec<_> = members.iter().take(4 * EXAMPLES_IN_GROUP).map(|(trial, _)| trial.title()).collect();
        writeln!(out, "{} {whose}: {}\n    {}", members.len(), members[0].1, titles.join(", "))?;
    }
    Ok(())
}

fn without_numbers(text: &str) -> String {
    text.replace(|letter: char| letter.is_ascii_digit(), "")
}

fn forms(out: &mut impl Write, trials: &[Trial]) -> io::Result<()> {
    let fine = trials.iter().filter(|trial| matches!(trial.verdict, Verdict::Equal(_) | Verdict::NotRun));
    let used: BTreeSet<_> =
        fine.flat_map(|trial| &trial.lifted).flat_map(|lifted| &lifted.forms).map(String::as_str).collect();
    let (covered, uncovered): (Vec<_>, Vec<_>) = kernweld_lift::accepted_forms().partition(|form| used.contains(form));
    writeln!(out, "{} forms were used, {} of them accepted ones", used.len(), covered.len())?;
    if !uncovered.is_empty() {
        writeln!(out, "{} accepted forms were not: {}", uncovered.len(), uncovered.join(" "))?;
    }
    Ok(())
}

/// In groups by the line of steps.txt that is to blame, the simplest first in each.
fn mismatches(out: &mut impl Write, trials: &[Trial]) -> io::Result<()> {
    let found = trials.iter().flat_map(|trial| match &trial.verdict {
        Verdict::Differs(mismatches) => mismatches.iter().map(|mismatch| (trial, mismatch)).collect(),
        _ => Vec::new(),
    });
    let mut groups = commonest_first(found.map(|it| ((it.1.line, it.1.only_nans), it)));
    for (_, members) in &mut groups {
        members.sort_by_key(|(trial, mismatch)| (mismatch.code.len(), trial.kernel.steps.len()));
    }
    let mut traces =
        in_parallel(&groups[..groups.len().min(MOST_TRACED)], |(_, members)| trace(members[0])).into_iter();
    for ((line, only_nans), members) in groups {
        let place = line.map_or("outside any step".to_owned(), |line| format!("at steps.txt:{line}"));
        writeln!(
            out,
            "\n{} mismatches {place}{}",
            members.len(),
            if only_nans { ", of one NaN with another" } else { "" }
        )?;
        for (trial, Mismatch { code, example, rows, .. }) in
            members.iter().step_by(members.len().div_ceil(EXAMPLES_IN_GROUP))
        {
            writeln!(out, "  {}, {rows} rows: {}\n    {example}", trial.title(), code.join(" <- "))?;
        }
        for instruction in traces.next().iter().flatten().take(MOST_INSTRUCTIONS_SHOWN) {
            writeln!(out, "      {instruction}")?;
        }
        writeln!(out, "  in: {}", members.iter().map(|(trial, _)| trial.title()).collect::<Vec<_>>().join(", "))?;
    }
    Ok(())
}

/// The original's instructions that compute the value.
fn trace((trial, mismatch): (&Trial, &Mismatch)) -> Vec<String> {
    let (target, level) = (trial.setting.target, trial.setting.level);
    let is_blamed = |line: &str| mismatch.code.iter().flat_map(|code| code.split(" ... ")).any(|code| code == line);
    machine_code_of(&generate::module(target, [trial.kernel.text.as_str()]), target.sm, level, is_blamed)
        .unwrap_or_else(|error| vec![error.to_string()])
}

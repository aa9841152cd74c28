//! The plans compiled from one state of a graph, and which of them to run.

use crate::background::CHORES;
use crate::candidate::Candidate;
use crate::draft::Draft;
use crate::follower::Compiled;
use crate::job::{Job, News, Verdict};
use crate::patience::Patience;
use crate::ration::Share;
use crate::snapshot::Snapshot;
use crate::summary::{Outcome, Summary};
use crate::tuner::{Choice, Sample, Tuner, Turn};
use crate::{Standing, Subject, fingerprint};
use blake3::Hash;
use kernweld_compiler::Strategy;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub struct Version {
    job: Option<Job>,
    is_stalled: bool,
    drafts: Vec<Draft>,
    patience: Patience,
    candidates: Vec<Candidate>,
    share: Share,
    stage: Stage,
    choice_key: Option<Hash>,
    failure: Option<String>,
    subject: Option<Arc<Subject>>,
    /// That of its first plan.
    strategy: Strategy,
    /// The plain plan's, and the best other's.
    times: Option<(f64, f64)>,
}

enum Stage {
    /// The first valid plan runs.
    Untimed,
    Tuning(Tuner),
    Chosen(Choice),
}

impl Version {
    pub fn new(state: &Snapshot, job: Job) -> Version {
        Version {
            job: Some(job),
            is_stalled: false,
            drafts: Vec::new(),
            patience: Patience::new(state.engine.settings.waits()),
            candidates: Vec::new(),
            share: state.engine.ration.share(),
            stage: Stage::Untimed,
            choice_key: None,
            failure: None,
            subject: None,
            strategy: Strategy::default(),
            times: None,
        }
    }

    pub fn has_job(&self) -> bool {
        self.job.is_some()
    }

    pub fn is_compiling(&self) -> bool {
        self.has_job() || !self.drafts.is_empty()
    }

    /// Whether compiling has ended with no plan that beats the plain one.
    pub fn is_fruitless(&self) -> bool {
        !self.is_compiling() && self.candidates.is_empty()
    }

    pub fn is_settled(&self, state: &Snapshot) -> bool {
        !self.is_compiling() && (matches!(self.stage, Stage::Chosen(_)) || !state.tunes())
    }

    pub fn is_tuning(&self) -> bool {
        matches!(self.stage, Stage::Tuning(_))
    }

    pub fn note_changes(&mut self, state: &Snapshot, nodes: &[u32]) {
        self.candidates.iter_mut().flat_map(Candidate::followers).for_each(|follower| follower.note_changes(nodes));
        self.job.iter().for_each(|job| job.note_state(state));
    }

    /// Takes in what the job has finished, or with `wait` all that it will.
    pub fn receive(&mut self, state: &Snapshot, wait: bool) {
        while let Some(news) =
            self.job.as_ref().and_then(|job| if wait && !self.is_stalled { Some(job.wait()) } else { job.poll() })
        {
            match news {
                News::ChoiceKey(key) => self.choice_key = Some(key),
                News::Remembered(choice) => {
                    tracing::info!("graph {}: the {choice} plan has been found fastest before", state.number);
                    self.stage = Stage::Chosen(choice);
                }
                News::Compiled(subject, strategy) => (self.subject, self.strategy) = (Some(subject), strategy),
                News::Timed(times) => self.times = Some(times),
                News::Ready(mut candidates) => {
                    candidates
                        .iter_mut()
                        .flat_map(Candidate::followers)
                        .for_each(|it| it.note_differences(&state.graph));
                    self.candidates.extend(candidates);
                }
                News::Drafted(draft) => self.drafts.push(draft),
                News::Failed(why) => self.failure = Some(why),
                News::Stalled => self.is_stalled = true,
                News::Finished => {
                    self.job = None;
                    self.weigh();
                }
            }
        }
    }

    fn weigh(&mut self) {
        let drafted = self.drafts.iter().map(|draft| &*draft.compiled.plan);
        self.share.hold(self.candidates.iter().map(|candidate| &*candidate.plan).chain(drafted));
    }

    /// Loads the plans that wait for that, if the device can be found idle.
    pub fn load_drafts(&mut self, state: &Snapshot) {
        if self.drafts.is_empty() {
            return;
        }
        let (engine, drafts, mut loaded) = (&state.engine, &mut self.drafts, Vec::new());
        let load = |draft: Draft| draft.prebuild(state, draft.assembled.load_now(engine, &draft.compiled.plan.kernels));
        let started = Instant::now();
        if self.patience.attempt(&*engine.device, &mut || loaded.extend(drafts.drain(..).map(load))) {
            tracing::info!("graph {}: {} plans loaded in {:.1?}", state.number, loaded.len(), started.elapsed());
        }
        for outcome in loaded {
            match outcome {
                Ok(candidates) => self.candidates.extend(candidates),
                Err(why) => tracing::warn!("graph {}: {}", state.number, self.failure.insert(why)),
            }
        }
    }

    /// With no launches counted.
    pub fn summary(&self) -> Summary {
        let outcome = match (self.candidates.first(), &self.stage) {
            (Some(first), _) => Outcome::Fused(first.plan.launches()),
            (None, Stage::Chosen(Choice::Plain)) => Outcome::Plain("no plan was faster".into()),
            (None, _) if self.is_compiling() => Outcome::Waiting,
            (None, _) => Outcome::Plain(self.failure.clone().unwrap_or("nothing in it can be fused".into())),
        };
        let strategy = self.candidates.first().and_then(|first| first.choice.strategy()).unwrap_or(self.strategy);
        let (subject, failure) = (self.subject.clone(), self.failure.clone());
        Summary { outcome, times: self.times, subject, strategy, failure, ..Summary::default() }
    }

    pub fn into_first(self) -> Option<Candidate> {
        self.candidates.into_iter().next()
    }

    /// One of its plans, and the tuner's choice if that has been made.
    pub fn legacy(&self) -> Option<(&Compiled, Option<Choice>)> {
        let choice = if let Stage::Chosen(choice) = self.stage { Some(choice) } else { None };
        Some((&self.candidates.first()?.follower().compiled, choice))
    }

    pub fn has_seen(&self, state: &Snapshot) -> bool {
        self.candidates.iter().any(|candidate| candidate.has_seen(state))
    }

    /// Whether some plan is right for the graph as it now is.
    pub fn fits(&mut self, state: &Snapshot) -> bool {
        let is_timed = self.is_tuning();
        self.candidates.iter_mut().fold(false, |any, candidate| candidate.follow(state, is_timed) | any)
    }

    /// The plan for the next launch, or `None` for the plain one, and whether to time it. The version fits.
    pub fn pick(&mut self, state: &Snapshot, plain_is_ready: impl FnOnce() -> bool) -> (Option<usize>, bool) {
        let first_valid = self.candidates.iter().position(Candidate::is_valid);
        if matches!(self.stage, Stage::Untimed) && !self.is_compiling() && state.tunes() && plain_is_ready() {
            let valid = self.candidates.iter().filter(|candidate| candidate.is_valid());
            let mut entrants = valid.map(|candidate| candidate.choice).chain([Choice::Plain]);
            self.stage = Stage::Tuning(Tuner::new(entrants.next().unwrap_or(Choice::Plain), entrants));
        }
        let (choice, timed) = match &mut self.stage {
            Stage::Untimed => return (first_valid, false),
            Stage::Chosen(choice) => (*choice, false),
            Stage::Tuning(tuner) => match tuner.turn() {
                Turn::Untimed(choice) => (choice, false),
                Turn::Timed(choice) => (choice, true),
                Turn::Decided(times) => {
                    self.decide(state, &times);
                    (times[0].0, false)
                }
            },
        };
        let (plan, is_as_chosen) = self.find(choice);
        (plan, timed && is_as_chosen)
    }

    /// The chosen plan, or a stand-in if an update has broken it, and which of the two it is.
    fn find(&self, choice: Choice) -> (Option<usize>, bool) {
        if choice == Choice::Plain {
            return (None, true);
        }
        match self.candidates.iter().position(|candidate| candidate.choice == choice && candidate.is_valid()) {
            Some(chosen) => (Some(chosen), true),
            None => (self.candidates.iter().position(Candidate::is_valid), false),
        }
    }

    pub fn candidate(&mut self, index: usize) -> &mut Candidate {
        &mut self.candidates[index]
    }

    /// Those that are right for the graph.
    pub fn candidates(&mut self) -> &mut [Candidate] {
        self.candidates.sort_by_key(|candidate| !candidate.is_valid());
        let valid = self.candidates.partition_point(Candidate::is_valid);
        &mut self.candidates[..valid]
    }

    /// `candidate` is the plan that ran, and `reading` what the updates before it took to reach the executable.
    pub fn launched(&mut self, candidate: Option<usize>, mut sample: Option<Sample>, reading: Duration) {
        if let Stage::Tuning(tuner) = &mut self.stage {
            if let Some((sample, index)) = sample.as_mut().zip(candidate) {
                sample.following = self.candidates[index].following + reading;
            }
            tuner.launched(sample);
        }
    }

    fn decide(&mut self, state: &Snapshot, times: &[(Choice, f64)]) {
        let winner = times[0].0;
        let listed =
            || times.iter().map(|(choice, seconds)| format!("{choice} {:.1} µs", seconds * 1e6)).collect::<Vec<_>>();
        tracing::info!("graph {}: keeps the {winner} plan; measured {}", state.number, listed().join(", "));
        let best = |is_plain| times.iter().find(|(choice, _)| (*choice == Choice::Plain) == is_plain).map(|it| it.1);
        self.times = best(true).zip(best(false)).filter(|(plain, fused)| (plain + fused).is_finite());
        self.stage = Stage::Chosen(winner);
        let verdict: Verdict = (winner.to_string(), self.times);
        let losers: Vec<_> = self.candidates.extract_if(.., |candidate| candidate.choice != winner).collect();
        self.weigh();
        let (engine, key) = (state.engine.clone(), self.choice_key.filter(|_| times[0].1.is_finite()));
        let following = (winner == Choice::Plain && will_lose_again(state)).then(|| fingerprint::of_following(state));
        CHORES.after(Duration::ZERO, move || {
            if let Some(key) = key {
                following.into_iter().for_each(|following| engine.cache.put(following, &[]));
                engine.cache.put(key, &serde_json::to_vec(&verdict).expect("it is plain data"));
                engine.cache.trim();
            }
            drop(losers);
        });
    }
}

/// Whether another runtime's graph is being updated, and all its kernels have been tried.
fn will_lose_again(state: &Snapshot) -> bool {
    let is_final = |standing: &Standing| !matches!(standing, Standing::Unread | Standing::Lifted);
    state.original.is_some() && state.is_updated && state.kernel_summaries().iter().all(|it| is_final(&it.standing))
}

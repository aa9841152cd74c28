//! Control flow, with the lanes of a warp in step.
//!
//! At each point, some lanes *wait* at later [`Steps`](super::super::steps::Steps), each group with the
//! values that it will need. A uniform branch is a real one. Any other makes its lanes wait at both targets, and the warp
//! goes on to the earliest step at which any wait, skipping it if they turn out to be none. Lanes that come to a step where
//! others wait are blended with them.
//!
//! A loop is translated on the guess that nothing changes from one round to the next. What its back edge disproves is
//! struck from the guess, and it is translated again.

use super::Translator;
use super::shape::{ALL, Shape};
use crate::codegen::vector::ir::{Class, Facts, Int, Val, Vals};
use kernweld_ir::Type;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

type Result<T = ()> = std::result::Result<T, String>;

/// The step at which a state lists the lanes that have not exited.
const LIVE: usize = usize::MAX;

/// For each step at which lanes wait: which they are, as a uniform value, and then the values that they carry.
#[derive(Clone)]
pub struct State(BTreeMap<usize, Vec<Shape>>);

/// A step, and a place in its list.
type Slot = (usize, usize);

/// A way to a step. Its block is still open.
#[derive(Clone)]
pub struct Edge {
    from: usize,
    state: State,
}

/// What is known to change around a loop.
#[derive(Default)]
pub struct Guess {
    /// Steps after the loop, at which lanes wait while others go round.
    exits: FxHashSet<usize>,
    /// Whether some lanes may go round while others have left, for a later step or for good.
    pub parts_lanes: bool,
    /// These keep no form but the most general.
    general: FxHashSet<Slot>,
    /// The values of a slot that change, with how many low bits stay zero.
    changing: FxHashMap<(Slot, usize), u32>,
}

fn lanes_of(list: &[Shape]) -> Val {
    list[0].scalar().expect("a set of lanes is uniform")
}

impl State {
    pub fn live(&self) -> Val {
        lanes_of(&self.0[&LIVE])
    }

    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        self.0.keys().copied().filter(|&step| step != LIVE)
    }

    fn slots(&mut self) -> impl Iterator<Item = (Slot, &mut Shape)> {
        self.0.iter_mut().flat_map(|(&step, list)| list.iter_mut().enumerate().map(move |(at, it)| ((step, at), it)))
    }
}

impl Translator<'_> {
    pub fn kernel(&mut self, lanes: Val) -> Result {
        self.occupied.insert(lanes, 0);
        let list = vec![Shape::uniform(lanes)];
        self.go(self.code.current(), State([(0, list.clone()), (LIVE, list)].into()));
        self.run_until(LIVE)
    }

    /// Leads a block to the earliest step at which lanes wait. With none, the warp exits.
    fn go(&mut self, from: usize, state: State) {
        let next = state.waiting().next();
        match next {
            Some(step) => self.edges.entry(step).or_default().push(Edge { from, state }),
            None => {
                if !self.code.is_placed(from) {
                    self.code.set_aside(from);
                }
                self.code.enter(from);
            }
        }
    }

    fn run_until(&mut self, end: usize) -> Result {
        while let Some(step) = self.edges.keys().next().copied().filter(|&step| step < end) {
            let (list, state) = self.arrive(step)?.expect("an edge leads there");
            match self.steps.all[step].latch {
                Some(latch) => self.repeat(step, latch, list, state)?,
                None => self.step(step, list, state)?,
            }
        }
        Ok(())
    }

    /// Joins the ways to a step, and takes the lanes that wait there, of which there is then at least one.
    fn arrive(&mut self, step: usize) -> Result<Option<(Vec<Shape>, State)>> {
        let Some(edges) = self.edges.remove(&step) else { return Ok(None) };
        self.spend(edges.iter().flat_map(|edge| edge.state.0.values()).map(Vec::len).sum())?;
        let mut state = self.join(edges);
        let mut list = state.0.remove(&step).expect("an edge leads to where lanes wait");
        if state.waiting().next().is_none() {
            list[0] = Shape::uniform(state.live());
        }
        let lanes = lanes_of(&list);
        if !self.is_occupied(lanes) {
            let [some, none] = self.code.branch(lanes);
            self.go(none, state.clone());
            self.code.enter(some);
            self.occupied.insert(lanes, some);
        }
        Ok(Some((list, state)))
    }

    fn is_occupied(&self, lanes: Val) -> bool {
        self.code.known(lanes).is_some_and(|known| known != 0)
            || self.occupied.get(&lanes).is_some_and(|&block| self.code.has_passed(block))
    }

    fn type_of(&self, (step, place): Slot) -> Type {
        let Some(index) = place.checked_sub(1) else { return Type::B32 };
        self.routine.function.code.ty(self.routine.carrying.carried(self.steps.all[step].block)[index])
    }

    fn bits(&self, slot: Slot) -> u32 {
        self.type_of(slot).bits().max(32)
    }

    /// The form that can hold any value of a slot.
    fn general(&self, slot: Slot, shape: &Shape) -> Shape {
        match self.type_of(slot) {
            Type::Bool => Shape::Mask(self.code.truth(shape, 32)),
            _ => Shape::Vector(self.code.vectors(shape, self.bits(slot))),
        }
    }

    fn class(&self, value: Val) -> Class {
        self.code.op(value).class().expect("a shape is made of results")
    }

    fn join(&mut self, mut edges: Vec<Edge>) -> State {
        let code = self.code;
        if edges.len() == 1 {
            let Edge { from, state } = edges.remove(0);
            code.enter(from);
            return state;
        }
        let mut joined = State(BTreeMap::new());
        let mut mixed = FxHashSet::default();
        for (&step, list) in edges.iter().flat_map(|edge| &edge.state.0) {
            let first = joined.0.entry(step).or_insert_with(|| list.clone());
            mixed.extend((0..list.len()).filter(|&at| !first[at].is_like(&list[at])).map(|at| (step, at)));
        }
        let falls_through = edges.iter().rposition(|edge| code.is_placed(edge.from)).unwrap_or(edges.len() - 1);
        for (index, edge) in edges.iter_mut().enumerate() {
            if index != falls_through && !code.is_placed(edge.from) {
                code.set_aside(edge.from);
            }
            code.enter(edge.from);
            edge.state.slots().filter(|it| mixed.contains(&it.0)).for_each(|(slot, it)| *it = self.general(slot, it));
        }
        let block = code.block_after(&edges.iter().map(|edge| edge.from).collect::<Vec<_>>());
        code.enter(block);
        let (mut arguments, mut parameters) = (vec![Vec::new(); edges.len()], FxHashMap::default());
        for ((step, at), shape) in joined.slots() {
            // Where no lanes wait, their values do not matter.
            let nobody = (at == 0).then(|| code.number(0));
            let shapes: Vec<_> =
                edges.iter().map(|it| it.state.0.get(&step).map(|it| &it[at]).or(nobody.as_ref())).collect();
            let first = *shapes.iter().flatten().next().expect("the slot came from an edge");
            let sources: Vec<_> = shapes.iter().map(|shape| shape.map(Shape::values)).collect();
            let value = |(index, first): (usize, Val)| {
                let sources: Vec<_> =
                    sources.iter().map(|values| values.as_ref().map(|values| values[index])).collect();
                if sources.iter().flatten().all(|&source| source == first) && code.is_available(first) {
                    return first;
                }
                *parameters.entry(sources).or_insert_with_key(|sources| {
                    let class = self.class(first);
                    let nothing = if class == Class::Vector { code.table([0; 16]) } else { code.constant(0) };
                    arguments.iter_mut().zip(sources).for_each(|(list, source)| list.push(source.unwrap_or(nothing)));
                    code.parameter(
                        class,
                        sources.iter().flatten().map(|&it| code.facts(it)).fold(code.facts(first), Facts::either),
                    )
                })
            };
            *shape = first.with(&first.values().into_iter().enumerate().map(value).collect::<Vals>());
        }
        edges.iter().zip(arguments).for_each(|(edge, arguments)| code.jump(edge.from, block, arguments));
        joined
    }

    fn step(&mut self, step: usize, list: Vec<Shape>, state: State) -> Result {
        let lanes = lanes_of(&list);
        if let Some([whole, parted]) = self.branch_if_whole(step, lanes) {
            self.code.enter(whole);
            self.take(step, self.code.constant(ALL), &list, state.clone())?;
            self.code.enter(parted);
        }
        self.take(step, lanes, &list, state)
    }

    /// `running` is the list's lanes, in the form in which most is known of them.
    fn take(&mut self, step: usize, running: Val, list: &[Shape], mut state: State) -> Result {
        let (code, run, lanes) = (self.code, &self.source.runs[self.steps.all[step].block.index()], lanes_of(list));
        self.straight(run, running, &list[1..], &state)?;
        let Some(condition) = run.condition else {
            self.send(step, 0, lanes, &mut state);
            self.go(code.current(), state);
            return Ok(());
        };
        let condition = self.shape(condition)?;
        match condition.scalar().filter(|&scalar| code.known(scalar).is_none()) {
            Some(scalar) => {
                for (way, from) in code.branch(scalar).into_iter().enumerate() {
                    let mut state = state.clone();
                    if self.blends(step, way, &state) {
                        code.enter(from);
                    }
                    self.send(step, way, lanes, &mut state);
                    self.go(from, state);
                }
            }
            None => {
                let truth = code.truth(&condition, 32);
                for (way, truth) in [truth, code.not(truth)].into_iter().enumerate() {
                    self.send(step, way, code.int(Int::And, 32, truth, lanes), &mut state);
                }
                self.go(code.current(), state);
            }
        }
        Ok(())
    }

    /// Where lanes wait that take one of a step's ways on, unless they exit.
    fn destination(&self, step: usize, way: usize) -> Option<usize> {
        let to = self.routine.function.code[self.steps.all[step].block].exit.successors().nth(way);
        to.filter(|to| !self.steps.is_idle[to.index()]).map(|to| self.steps.target(step, to))
    }

    /// Whether `send` would add code. A block that needs none gets its place later, beside its target.
    fn blends(&self, step: usize, way: usize, state: &State) -> bool {
        self.destination(step, way).map_or(state.waiting().next().is_some(), |to| state.0.contains_key(&to))
    }

    fn send(&self, step: usize, way: usize, lanes: Val, state: &mut State) {
        let code = self.code;
        if code.known(lanes) == Some(0) {
            return;
        }
        let Some(to) = self.destination(step, way) else {
            let rest = code.int(Int::Xor, 32, state.live(), lanes);
            state.0.insert(LIVE, vec![Shape::uniform(rest)]);
            return;
        };
        let outputs = self.source.runs[self.steps.all[step].block.index()].outputs[way].iter();
        let values = outputs.map(|&value| self.shape(value).expect("what is carried has been made"));
        let Some(list) = state.0.get_mut(&to) else {
            state.0.insert(to, std::iter::once(Shape::uniform(lanes)).chain(values).collect());
            return;
        };
        list[0] = Shape::uniform(code.int(Int::Or, 32, lanes_of(list), lanes));
        for (at, value) in (1..).zip(values) {
            list[at] = code.mix(lanes, &value, &list[at], self.bits((to, at)));
        }
    }

    fn repeat(&mut self, header: usize, latch: usize, list: Vec<Shape>, mut before: State) -> Result {
        let (code, mut guess) = (self.code, self.guesses.remove(&header).unwrap_or_default());
        let (mark, edges, occupied) = (code.open_loop(), self.edges.clone(), self.occupied.clone());
        before.0.insert(latch, list);
        loop {
            let mut top = before.clone();
            for &exit in &guess.exits {
                top.0.entry(exit).or_insert_with(|| self.nobody(exit, header, &before.0[&latch]));
            }
            top.slots().filter(|it| guess.general.contains(&it.0)).for_each(|(slot, it)| *it = self.general(slot, it));
            let (preheader, block) = (code.current(), code.block_after(&[code.current()]));
            code.enter(block);
            let (mut arguments, mut parameters) = (Vec::new(), FxHashSet::default());
            for (slot, shape) in top.slots() {
                let mut values = shape.values();
                for (index, value) in values.iter_mut().enumerate() {
                    let Some(&zeros) = guess.changing.get(&(slot, index)) else { continue };
                    let most = if shape.scalar().is_some() { self.type_of(slot).mask() } else { u64::MAX };
                    arguments.push(*value);
                    *value =
                        code.parameter(self.class(*value), Facts { zeros: zeros.min(code.facts(*value).zeros), most });
                    parameters.insert(*value);
                }
                *shape = shape.with(&values);
            }
            code.jump(preheader, block, arguments);

            let mut state = top.clone();
            let mut list = state.0.remove(&latch).expect("it was put there");
            if state.waiting().next().is_none() {
                list[0] = Shape::uniform(state.live());
            }
            self.occupied.insert(lanes_of(&list), block);
            self.step(header, list, state)?;
            self.run_until(latch)?;
            let Some((list, mut again)) = self.arrive(latch)? else { break };
            self.count_round(lanes_of(&list), code.made_since(mark));
            guess.parts_lanes = again.0.iter().any(|(step, list)| top.0.get(step).is_none_or(|it| it[0] != list[0]));
            again.0.insert(latch, list);
            if let Some(arguments) = self.check(&mut guess, &mut top, &again, &parameters) {
                code.jump(code.current(), block, arguments);
                break;
            }
            code.undo(mark);
            self.spend(occupied.len() / 8)?;
            (self.edges, self.occupied) = (edges.clone(), occupied.clone());
        }
        code.close_loop();
        self.guesses.insert(header, guess);
        Ok(())
    }

    /// The list for an exit that no lane has taken yet. A value that the loop leaves alone then needs no blending.
    fn nobody(&self, exit: usize, header: usize, entering: &[Shape]) -> Vec<Shape> {
        let [wanted, given] = [exit, header].map(|step| self.routine.carrying.carried(self.steps.all[step].block));
        let value = |wanted| given.binary_search(wanted).map_or(self.code.number(0), |at| entering[at + 1].clone());
        std::iter::once(self.code.number(0)).chain(wanted.iter().map(value)).collect()
    }

    /// The arguments of the back edge if it bears the guess out. Otherwise this weakens the guess.
    fn check(
        &self,
        guess: &mut Guess,
        top: &mut State,
        again: &State,
        parameters: &FxHashSet<Val>,
    ) -> Option<Vec<Val>> {
        let (code, mut arguments, mut holds) = (self.code, Vec::new(), true);
        for exit in again.waiting().filter(|step| !top.0.contains_key(step)) {
            guess.exits.insert(exit);
            holds = false;
        }
        for (slot @ (step, at), shape) in top.slots() {
            let mut next = again.0[&step][at].clone();
            if !shape.is_like(&next) {
                next = self.general(slot, &next);
            }
            if !shape.is_like(&next) {
                guess.general.insert(slot);
                guess.changing.extend((0..4).map(|index| ((slot, index), 0)));
                holds = false;
                continue;
            }
            for (index, (old, new)) in shape.values().into_iter().zip(next.values()).enumerate() {
                let (is_parameter, zeros) = (parameters.contains(&old), code.facts(new).zeros);
                if if is_parameter { zeros < code.facts(old).zeros } else { old != new } {
                    guess.changing.insert((slot, index), zeros);
                    holds = false;
                }
                arguments.extend(is_parameter.then_some(new));
            }
        }
        holds.then_some(arguments)
    }
}

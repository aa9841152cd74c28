//! The deque: each item goes to one thread, with its label and with what was written before it was pushed.

use crate::deque::Owner;
use crate::explore;
use crate::sync::AtomicBool;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy)]
enum Move {
    Push,
    Pop,
    TakeOldest,
    /// Empties the deque, and labels it anew.
    NextRun,
}
use Move::*;

/// Items are numbered as they are pushed, and a label is the number of its run's first item.
fn check(thieves: usize, preemptions: usize, moves: &'static [Move]) {
    explore(preemptions, move || {
        let mut owner = Owner::new(2);
        owner.label(Some(0));
        let written: Arc<[AtomicBool]> = moves.iter().map(|_| AtomicBool::new(false)).collect();
        let thief = |_| {
            let (deque, written) = (owner.deque.clone(), written.clone());
            loom::thread::spawn(move || {
                let mut loot = [0; 2];
                let (label, count) = deque.steal(&mut loot).unwrap_or_default();
                assert!(loot[..count].iter().all(|&item| written[item as usize].load(Relaxed)));
                loot[..count].iter().map(|&item| (item, label)).collect::<Vec<_>>()
            })
        };
        let thieves: Vec<_> = (0..thieves).map(thief).collect();

        let (mut pushed, mut taken, mut label) = (Vec::new(), Vec::new(), 0);
        for step in moves.iter().chain([&NextRun]) {
            let next = pushed.len() as u32;
            match step {
                Push => {
                    written[next as usize].store(true, Relaxed);
                    owner.push(next);
                    pushed.push((next, label));
                }
                Pop => taken.extend(owner.pop().map(|item| (item, label))),
                TakeOldest => taken.extend(owner.take(|_| 0).map(|item| (item, label))),
                NextRun => {
                    taken.extend(std::iter::from_fn(|| owner.pop()).map(|item| (item, label)));
                    label = next;
                    owner.label(Some(label));
                }
            }
        }
        taken.extend(thieves.into_iter().flat_map(|thief| thief.join().unwrap()));
        taken.sort();
        assert_eq!(taken, pushed);
    });
}

#[test]
fn the_last_item_goes_to_one_thread() {
    check(1, 6, &[Push]);
    check(2, 3, &[Push, Push]);
}

#[test]
fn a_batch_is_stolen_while_the_owner_works() {
    check(1, 4, &[Push, Push, Push, Pop, Push, TakeOldest]);
}

#[test]
fn the_array_is_compacted_and_grown_under_thieves() {
    check(1, 3, &[Push, Push, Push, Push]);
}

#[test]
fn stolen_items_come_with_their_own_label() {
    check(1, 4, &[Push, Push, NextRun, Push, Push]);
}

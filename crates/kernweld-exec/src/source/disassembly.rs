//! Turns machine code into IR. What `nvdisasm` says is kept in the disk cache, so that a warm start never runs it.

use crate::cache::Cache;
use crate::inspect::say;
use crate::loader::in_parallel;
use crate::{CONDITION_WORDS, MOST_CONDITION, fingerprint};
use blake3::Hash;
use indexmap::IndexMap;
use kernweld_ir::Kernel;
use kernweld_lift::{Conditions, Cubin, Disassembler, Function, Options, lift_listing, may_call_out};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

/// A call takes about as long to start as to list this much, so more is shared among calls that run side by side.
const BYTES_PER_CALL: usize = 256 << 10;

/// Code that is lifted so may run only in a graph that has words.
pub const WITH_CONDITIONS: Options = Options {
    any_form: false,
    conditions: Some(Conditions { words: CONDITION_WORDS as u32, most: MOST_CONDITION }),
    skips_printing: false,
};

/// The user is told once if there is none.
static DISASSEMBLER: LazyLock<Option<Disassembler>> =
    LazyLock::new(|| Disassembler::find().inspect_err(|missing| say(&format!("kernweld: {missing}\n"))).ok());

/// A fault of ours in one kernel leaves only that kernel as it is. The panic hook has reported it.
pub fn contained<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("kernweld failed while lifting it".into()))
}

fn each_in_parallel<T: Sync, U: Send + Sync>(items: &[T], make: impl Fn(&T) -> U + Sync) -> Vec<U> {
    in_parallel(items.len(), &|| true, |index| make(&items[index])).expect("it is wanted to the end")
}

/// Each kernel is given by its cubin and its name, and comes back with its cubin's hash.
pub fn lift(cache: &Cache, kernels: &[(&[u8], &str)]) -> Vec<Result<(Kernel, Hash), String>> {
    with_listings(cache, kernels, |function, listing, hash| {
        let lifted = lift_listing(function, listing, Options::default()).map_err(|why| why.to_string())?;
        Ok((lifted.kernel, hash))
    })
}

/// A kernel that sets a condition, with its cubin's hash and the place of the words' address among its arguments.
pub type Setting = (Kernel, Hash, u32);

/// Like [`lift`], but gives only those that set a condition. One that calls nothing need not be liftable.
pub fn lift_setters(cache: &Cache, kernels: &[(&[u8], &str)]) -> Vec<Result<Option<Setting>, String>> {
    with_listings(cache, kernels, |function, listing, hash| {
        if !may_call_out(function, listing).map_err(|why| why.to_string())? {
            return Ok(None);
        }
        let lifted = lift_listing(function, listing, WITH_CONDITIONS).map_err(|why| why.to_string())?;
        Ok(lifted.words_at.map(|words_at| (lifted.kernel, hash, words_at)))
    })
}

/// What `read` makes of each kernel, given its listing and its cubin's hash.
pub fn with_listings<T: Send + Sync>(
    cache: &Cache,
    kernels: &[(&[u8], &str)],
    read: impl Fn(&Function, &str, Hash) -> Result<T, String> + Sync,
) -> Vec<Result<T, String>> {
    let files: IndexMap<_, _> = kernels.iter().map(|&(file, _)| (file.as_ptr().addr(), file)).collect();
    let distinct: Vec<&[u8]> = files.values().copied().collect();
    let cubins = each_in_parallel(&distinct, |&file| (Cubin::parse(file), blake3::hash(file)));
    let find = |&(file, name): &(&[u8], &str)| {
        let (cubin, hash) = &cubins[files.get_index_of(&file.as_ptr().addr()).expect("it was listed")];
        let function = cubin.as_ref().map_err(ToString::to_string)?.function(name).map_err(|why| why.to_string())?;
        Ok((function, *hash))
    };
    let functions: Vec<Result<_, String>> = kernels.iter().map(find).collect();

    let listings = list(cache, functions.iter().flatten().map(|(function, _)| function));
    each_in_parallel(&functions, |found| {
        let (function, hash) = found.as_ref()?;
        let listing = listings[&fingerprint::of_listing(function)].as_ref()?;
        contained(|| read(function, listing, *hash))
    })
}

/// By their keys in the cache.
fn list<'a>(
    cache: &Cache,
    functions: impl Iterator<Item = &'a Function<'a>>,
) -> IndexMap<Hash, Result<String, String>> {
    let (mut listings, mut calls) = (IndexMap::new(), Vec::<Vec<(Hash, &Function)>>::new());
    for (key, function) in IndexMap::<_, _>::from_iter(functions.map(|it| (fingerprint::of_listing(it), it))) {
        let has_room = |call: &&mut Vec<(Hash, &Function)>| {
            call.iter().map(|(_, function)| function.code().len()).sum::<usize>() < BYTES_PER_CALL
        };
        match (cache.get(key).and_then(|bytes| String::from_utf8(bytes).ok()), calls.last_mut().filter(has_room)) {
            (Some(listing), _) => drop(listings.insert(key, Ok(listing))),
            (None, Some(call)) => call.push((key, function)),
            (None, None) => calls.push(vec![(key, function)]),
        }
    }
    let made = each_in_parallel(&calls, |call| match &*DISASSEMBLER {
        Some(disassembler) => {
            let functions: Vec<_> = call.iter().map(|&(_, function)| function).collect();
            disassembler.list(&functions).into_iter().map(|listing| listing.map_err(|why| why.to_string())).collect()
        }
        None => vec![Err("it is machine code, and nvdisasm was not found".into()); call.len()],
    });
    for (&(key, _), listing) in calls.iter().flatten().zip(made.into_iter().flatten()) {
        listing.iter().for_each(|listing| cache.put(key, listing.as_bytes()));
        listings.insert(key, listing);
    }
    listings
}

//! The headers that a source names, found without preprocessing it. So those under any `#if` count.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::flags::Flags;

pub(crate) struct Includes {
    /// The source and the program's own headers that it leads to, with their texts.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// What their `#include` lines name.
    names: BTreeSet<String>,
}

impl Includes {
    pub fn of(source: &Path, flags: &Flags) -> Includes {
        let (folders, forced) = (flags.own_folders(), flags.values_of("-include"));
        let mut names: BTreeSet<_> = forced.iter().map(|file| file.to_string_lossy().into_owned()).collect();
        let mut pending: Vec<PathBuf> = forced.into_iter().chain([source.into()]).collect();
        let (mut seen, mut files) = (BTreeSet::new(), Vec::new());
        while let Some(file) = pending.pop() {
            // Reading a pipe would take its text from the compiler.
            if !file.is_file() || !seen.insert(file.canonicalize().unwrap_or_default()) {
                continue;
            }
            let text = fs::read(&file).unwrap_or_default();
            for name in String::from_utf8_lossy(&text).lines().filter_map(included) {
                names.insert(name.into());
                if !is_of_a_toolkit(name) {
                    let places = file.parent().into_iter().chain(folders.iter().map(PathBuf::as_path));
                    pending.extend(places.map(|folder| folder.join(name)).find(|found| found.is_file()));
                }
            }
            files.push((file, text));
        }
        Includes { files, names }
    }

    pub fn has_hip(&self) -> bool {
        self.names.iter().any(|name| is_of_hip(name))
    }

    pub fn has_hipcub(&self) -> bool {
        self.names.iter().any(|name| name.starts_with("hipcub/"))
    }

    pub fn has_cccl(&self) -> bool {
        self.names.iter().any(|name| is_of_cccl(name))
    }
}

fn included(line: &str) -> Option<&str> {
    let directive = line.trim_start_matches('\u{feff}').trim_start().strip_prefix('#')?.trim_start();
    directive.strip_prefix("include")?.trim_start().strip_prefix(['<', '"'])?.split(['>', '"']).next()
}

fn is_of_hip(name: &str) -> bool {
    name.starts_with("hip/") || name.starts_with("hipcub/")
}

fn is_of_cccl(name: &str) -> bool {
    ["cub/", "thrust/", "hipcub/", "cuda/", "nv/"].iter().any(|folder| name.starts_with(folder))
}

fn is_of_a_toolkit(name: &str) -> bool {
    is_of_hip(name) || is_of_cccl(name) || name == "cuda_runtime.h" || name == "kernweld.h"
}

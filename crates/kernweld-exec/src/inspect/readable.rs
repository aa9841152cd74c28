//! A kernel's name as a person would say it.
//!
//! A framework's kernel is a template over functors and lambdas, whose full name takes thousands of characters. What
//! tells one from the next is the function that its lambda was written in, or its innermost functor.

use indexmap::IndexSet;

/// A name keeps its namespaces up to the first length, and its template's arguments up to the second.
const SHORT: usize = 48;
const LONG: usize = 72;
/// Generated names differ at their ends, so this much of the end always stays.
const TAIL: usize = 8;
/// Arguments that are nested deeper are left out.
const DEEPEST: usize = 32;

const BUILT_IN: [&str; 12] =
    ["bool", "char", "short", "int", "long", "float", "double", "void", "unsigned", "signed", "true", "false"];

/// In full, but for its parameters.
pub fn demangled(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()).unwrap_or_else(|| name.into())
}

/// `name` is as in a module, or demangled. The result is one short line.
pub fn readable(name: &str) -> String {
    // nvcc puts its file's name before that of a static kernel which is to be linked.
    let symbol = name.strip_prefix("__nv_static_").and_then(|rest| Some(&rest[rest.find("__Z")? + 1..]));
    let full = demangled(symbol.unwrap_or(name)).replace("(anonymous namespace)::", "");
    let short = match () {
        _ if full.starts_with("_Z") => identifiers(&full).unwrap_or(full),
        _ if full.contains(['<', ':']) => Name::of(&full, DEEPEST).at_best(),
        _ => python_function(&full).unwrap_or(full),
    };
    cut(&short).replace(char::is_control, "\u{fffd}")
}

/// Warp names a kernel by its function, whose scopes may be other functions, and then a hash and the way that it runs.
fn python_function(name: &str) -> Option<String> {
    let (hashed, way) = name.rsplit_once("_cuda_kernel_")?;
    let (function, _) =
        hashed.rsplit_once('_').filter(|(_, hash)| hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok())?;
    Some(function.replace("__locals__", ".") + &if way == "forward" { String::new() } else { format!(" ({way})") })
}

fn cut(name: &str) -> String {
    let characters = Vec::from_iter(name.chars());
    match characters.len().checked_sub(LONG + TAIL + 1) {
        None | Some(0) => name.into(),
        Some(_) => characters[..LONG].iter().chain(&['…']).chain(&characters[characters.len() - TAIL..]).collect(),
    }
}

/// Of a symbol that cannot be demangled. In it, each identifier follows its length.
fn identifiers(mut symbol: &str) -> Option<String> {
    let mut found = IndexSet::new();
    while let Some(start) = symbol.find(|it: char| it.is_ascii_digit()) {
        let is_other_number = symbol[..start].ends_with(['S', 'T'])
            || symbol[..start].trim_end_matches(char::is_lowercase).ends_with('L');
        let rest = symbol[start..].trim_start_matches(|it: char| it.is_ascii_digit());
        let length = symbol[start..symbol.len() - rest.len()].parse().ok().filter(|_| !is_other_number);
        let (identifier, rest) = length.and_then(|length| rest.split_at_checked(length)).unwrap_or(("", rest));
        found.extend(Some(identifier).filter(|it| it.len() > 2 && !it.starts_with('_')));
        symbol = rest;
    }
    Some(Vec::from_iter(found).join(" ")).filter(|words| !words.is_empty())
}

/// A function, a type or a constant.
struct Name<'a> {
    scopes: Vec<&'a str>,
    word: &'a str,
    arguments: Vec<Name<'a>>,
    /// Set if it stands for a lambda in that function: its number, unless it is the first.
    lambda: Option<&'a str>,
}

/// The pieces between the separators that no bracket encloses.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut pieces, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, character) in text.char_indices() {
        match character {
            '<' | '(' | '{' | '[' => depth += 1,
            '>' | ')' | '}' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                pieces.push(text[start..at].trim());
                start = at + separator.len();
            }
            _ => {}
        }
    }
    pieces.push(text[start..].trim());
    pieces
}

/// What is within the angle brackets that `text` opens with.
fn enclosed(text: &str) -> Option<&str> {
    let (inside, mut depth) = (text.strip_prefix('<')?, 1);
    let closes = |character| {
        depth += i32::from(character == '<') - i32::from(character == '>');
        depth == 0
    };
    inside.find(closes).map(|end| &inside[..end])
}

/// The number of a lambda, as GCC's and clang's manglings give it.
fn lambda_number(part: &str) -> Option<&str> {
    let clangs = part.strip_prefix("$_").map(|number| if number == "0" { "" } else { number });
    let number = || part.strip_prefix("{lambda")?.strip_suffix('}')?.rsplit('#').next();
    clangs.or(number().map(|number| if number == "1" { "" } else { number }))
}

impl<'a> Name<'a> {
    fn of(text: &'a str, depth: usize) -> Name<'a> {
        // A constant comes after its type, as in `(unsigned long)3`.
        let text = if text.starts_with('(') { text.rsplit(')').next().unwrap_or(text) } else { text };
        let mut parts = split(text, "::");
        let lambda = parts.iter().find_map(|part| lambda_number(part));
        let last = parts.iter().take_while(|part| lambda_number(part).is_none()).count();
        parts.truncate(last.max(1));
        if parts.len() > 1 && parts[parts.len() - 1].starts_with("operator()") {
            parts.pop();
        }
        let own = parts.pop().unwrap_or_default();
        let (word, rest) = own.split_at(own.find(['<', '(']).unwrap_or(own.len()));
        let arguments = enclosed(rest).filter(|_| depth > 0).map(|inside| split(inside, ",")).unwrap_or_default();
        // A function's first scope, or else its own name, may come after its return type.
        let bare = |part: &'a str| part.split(['<', '(']).next().and_then(|it| it.rsplit(' ').next()).unwrap_or(part);
        Name {
            scopes: parts.into_iter().map(bare).collect(),
            word: if lambda.is_some() { bare(word) } else { word },
            arguments: arguments.into_iter().map(|argument| Name::of(argument, depth - 1)).collect(),
            lambda,
        }
    }

    /// The fullest form that is short enough.
    fn at_best(&self) -> String {
        let fitting = |name: String, most| Some(name).filter(|name| name.chars().count() <= most);
        fitting(self.written(true), SHORT).or_else(|| fitting(self.written(false), LONG)).unwrap_or_else(|| self.gist())
    }

    fn with_lambda(&self, function: String) -> String {
        match self.lambda {
            None => function,
            Some("") => format!("lambda in {function}"),
            Some(number) => format!("lambda {number} in {function}"),
        }
    }

    fn written(&self, has_scopes: bool) -> String {
        let scopes = self.scopes.iter().filter(|_| has_scopes).map(|scope| format!("{scope}::"));
        let arguments = Vec::from_iter(self.arguments.iter().map(|argument| argument.written(has_scopes)));
        let arguments = if arguments.is_empty() { String::new() } else { format!("<{}>", arguments.join(", ")) };
        self.with_lambda(String::from_iter(scopes) + self.word + &arguments)
    }

    /// The template, with only the innermost names among its arguments, as many as fit.
    fn gist(&self) -> String {
        let (mut gist, mut separator) = (self.with_lambda(self.word.into()) + "<", "");
        for name in self.innermost() {
            if !separator.is_empty() && gist.len() + name.len() > LONG {
                break;
            }
            gist += &format!("{separator}{name}");
            separator = ", ";
        }
        if self.arguments.is_empty() { self.written(false) } else { format!("{gist}{separator}…>") }
    }

    fn innermost(&self) -> IndexSet<String> {
        let mut found = IndexSet::new();
        for argument in self.arguments.iter().filter(|argument| argument.is_telling()) {
            let inner = argument.innermost();
            found.extend(inner.is_empty().then(|| argument.with_lambda(argument.word.into())));
            found.extend(inner);
        }
        found
    }

    /// Whether it says what the kernel does, unlike a number, a type of number or a container.
    fn is_telling(&self) -> bool {
        let word = self.word.split([' ', '*', '&']).next().unwrap_or_default();
        let is_number = BUILT_IN.contains(&word) || word.contains("Half") || word.contains("Float16");
        word.starts_with(char::is_alphabetic) && !is_number && !self.scopes.contains(&"std")
    }
}

#[cfg(test)]
mod tests {
    use super::readable;

    #[test]
    fn a_name_keeps_what_tells_it_from_others() {
        for (name, wanted) in [
            ("relax", "relax"),
            ("_ZN5cells5raiseILi2EEEvPf", "cells::raise<2>"),
            ("_ZN12_GLOBAL__N_15scaleEPf", "scale"),
            ("__nv_static_21__8_main_cu_1a2b3c4d__Z5scalePf", "scale"),
            ("_Z4eachIZ4mainEUliE_EviT_", "each<lambda in main>"),
            ("_Z4eachIZ4mainEUliE0_EviT_", "each<lambda 2 in main>"),
            ("_Z4eachIZN6Solver4stepEfEUliE_EviT_", "each<lambda in Solver::step>"),
            ("_Z4eachIZ4mainE3$_1EviT_", "each<lambda 1 in main>"),
            (
                "lib::ops::strided_map_kernel<128, 2, void lib::ops::launch_strided<lib::ops::Binary<float, float, \
                 lib::ops::Divide<float> > >(lib::Iterator&, int)::{lambda(int)#1}, std::array<char*, (unsigned long)3> >",
                "strided_map_kernel<Divide, …>",
            ),
            (
                "lib::ops::contiguous_map_kernel<4, lib::ops::softplus(lib::Iterator&)::{lambda()#1}::operator()() \
                 const::{lambda()#3}::operator()() const::{lambda(float)#1}, lib::Offsets<2, unsigned int, false>, 4>",
                "contiguous_map_kernel<lambda in softplus, Offsets, …>",
            ),
            ("_ZN3lib6reduceILi128ES1_9MaxValuesIdamaged", "lib reduce MaxValues"),
            ("make_solver__locals__sweep_0a1b2c3d_cuda_kernel_forward", "make_solver.sweep"),
            ("advect_0a1b2c3d_cuda_kernel_backward", "advect (backward)"),
            ("my_cuda_kernel_forward", "my_cuda_kernel_forward"),
            ("line\nbreak", "line\u{fffd}break"),
        ] {
            assert_eq!(readable(name), wanted);
        }
    }

    #[test]
    fn a_long_name_keeps_both_its_ends() {
        let name = format!("triton_{}_17", "é".repeat(100));
        assert_eq!(readable(&name), format!("triton_{}…ééééé_17", "é".repeat(65)));
    }

    #[test]
    fn any_text_gives_one_short_line() {
        const PIECES: [&str; 16] =
            ["<", ">", "(", ")", "::", ":", ",", " ", "é", "_Z", "7", "{lambda(", "#2}", "$_", "operator()", "name"];
        let mut random = fastrand::Rng::with_seed(1);
        let texts = (0..2000).map(|_| (0..random.usize(..60)).map(|_| PIECES[random.usize(..16)]).collect::<String>());
        for text in texts.chain(["a<".repeat(5000) + &">".repeat(5000)]) {
            assert!(readable(&text).chars().count() <= 81, "{text}");
        }
    }
}

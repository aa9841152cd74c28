//! Settings, given in code or read from the environment.

use crate::error::{error, refuse};
use crate::{DeviceKind, Result};
use kernweld_compiler::{Strategy, Target};
use kernweld_cpu::Vectors;
use kernweld_exec::rounds::Policy;
use kernweld_exec::{Draw, Explain, Inspect, MachineCode, Plant, Skip, TARGET_NAMES, target_named};
use kernweld_inspect::explanation::Explanation;
use log::LevelFilter;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

const MOST_THREADS: usize = 1024;

/// How far graphs are optimised. Every level gives the same bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Run node for node (`KERNWELD_OPT=0`).
    Plain,
    /// Fuse nodes, but honour every edge (`KERNWELD_OPT=1`).
    Fuse,
    /// Also drop edges that order nothing (`KERNWELD_OPT=2`).
    #[default]
    Full,
}

/// When graphs are compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compile {
    /// Instantiating returns at once, and the fused plan takes over between launches.
    #[default]
    Background,
    /// Instantiating waits, and the first launch runs the fused plan.
    Wait,
}

/// How to open a [`Device`](crate::Device). Start from [`Settings::default`] or [`Settings::from_env`].
///
/// ```
/// # use kernweld::*;
/// let mut settings = Settings::from_env()?;
/// (settings.device, settings.level, settings.compile) = (Some(DeviceKind::Cpu), Level::Fuse, Compile::Wait);
/// assert_eq!(Device::open(&settings)?.info().kind, DeviceKind::Cpu);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// `KERNWELD_DEVICE`. `None` is the GPU if there is one, and otherwise the CPU.
    pub device: Option<DeviceKind>,
    /// `KERNWELD_GPU`: which GPU, by its place in [`Device::list`](crate::Device::list). The first is 0.
    pub gpu: usize,
    /// `KERNWELD_OPT`.
    pub level: Level,
    /// `KERNWELD_COMPILE`.
    pub compile: Compile,
    /// `KERNWELD_CACHE`: the folder that keeps compiled code between runs. `None` keeps nothing.
    pub cache: Option<PathBuf>,
    /// Runs graphs node for node on the CPU, and checks every access: see [`Device::findings`](crate::Device::findings).
    pub check: bool,
    /// `KERNWELD_TRACE`: a file that gets a timeline of graph launches, for Perfetto. It is up to date after
    /// [`Device::synchronize`](crate::Device::synchronize) and at exit. Tracing implies [`Compile::Wait`].
    pub trace: Option<PathBuf>,
    /// `KERNWELD_SKIP`: kernels whose names, mangled or not, hold a match of this are left as they are. A `*` stands for
    /// any text, and a `|` separates alternatives.
    pub skip: String,
    /// `KERNWELD_HOLD=0`, or `CUDA_LAUNCH_BLOCKING=1`: launches that the program repeats are not held back and fused.
    pub never_holds: bool,
    pub(crate) diagnostics: Diagnostics,
}

/// The settings that serve tests and tools.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    /// `KERNWELD_PLAN_FOR`: the CPU device runs this GPU's plan.
    pub plan_for: Option<Target>,
    /// `KERNWELD_STRATEGY`: the only candidate plan.
    pub strategy: Option<Strategy>,
    /// `KERNWELD_AUDIT`: the CPU device checks every access against its predicted footprint.
    pub audit: bool,
    /// `KERNWELD_PLANT`: a mistake to put into all lifted code, which the first-use check must then find.
    pub plant: Option<Plant>,
    /// `KERNWELD_DUMP`: the folder for generated kernels.
    pub dump: Option<PathBuf>,
    /// `KERNWELD_CHECK`: turns checking on, and names the file that findings are appended to.
    pub findings: Option<PathBuf>,
    /// `KERNWELD_EXPLAIN`.
    pub explain: Option<Explain>,
    /// `KERNWELD_GRAPH`, `KERNWELD_DOT`, `KERNWELD_SVG`, `KERNWELD_HTML` and those of `kernweld record`.
    pub inspect: Inspect,
    /// `DEBUG_HIP_GRAPH_DOT_PRINT`: the folder in which every executable is drawn.
    pub dot: Option<PathBuf>,
    /// How readily rounds are held, in place of what the other settings say.
    pub holding: Option<Policy>,
    /// Stands in for a device that cannot execute pipelines.
    pub no_pipelines: bool,
    /// `KERNWELD_THREADS`, and the CPU device's shuffling.
    pub cpu: kernweld_cpu::Config,
}

/// The hidden part of `settings`.
pub fn diagnostics(settings: &mut Settings) -> &mut Diagnostics {
    &mut settings.diagnostics
}

impl Settings {
    /// Reads the `KERNWELD_` variables. An empty one counts as unset, and a wrong value is an error that lists the right
    /// ones. Without `KERNWELD_CACHE`, the cache is `kernweld` in the user's cache folder.
    ///
    /// If `KERNWELD_LOG` is set and the program has no `tracing` subscriber, one is set that writes to standard error.
    pub fn from_env() -> Result<Settings> {
        start_log()?;
        settings_from(|name| std::env::var_os(name))
    }

    pub(crate) fn for_engine(&self) -> kernweld_exec::Settings {
        let Diagnostics { plan_for, strategy, audit, dump, explain, inspect, plant, .. } = self.diagnostics.clone();
        let level = match self.level {
            _ if self.check => kernweld_compiler::Level::Plain,
            Level::Plain => kernweld_compiler::Level::Plain,
            Level::Fuse => kernweld_compiler::Level::Fuse,
            Level::Full => kernweld_compiler::Level::Full,
        };
        let (wait, cache) = (self.compile == Compile::Wait || self.check || explain.is_some(), self.cache.clone());
        let inspect = Inspect { trace: self.trace.clone(), ..inspect };
        let (skip, machine_code) = (Skip::new(&self.skip), MachineCode::Left);
        kernweld_exec::Settings {
            skip,
            machine_code,
            never_holds: self.never_holds,
            plant,
            level,
            wait,
            cache,
            plan_for,
            strategy,
            audit,
            dump,
            explain,
            inspect,
        }
    }
}

const SWITCH: [(&str, bool); 9] = [
    ("0", false),
    ("off", false),
    ("no", false),
    ("false", false),
    ("none", false),
    ("1", true),
    ("on", true),
    ("yes", true),
    ("true", true),
];

enum Place {
    Off,
    On,
    Named(PathBuf),
}

/// Case, and space around the word, do not matter.
fn meaning<T: Clone>(given: &OsStr, choices: &[(&str, T)]) -> Option<T> {
    let given = given.to_str()?.trim();
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(given)).map(|(_, value)| value.clone())
}

struct Variables<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    fn text(&self, name: &str) -> Option<OsString> {
        self.0(name).filter(|value| !value.is_empty())
    }

    /// For a variable that names a file or a folder.
    fn place(&self, name: &str) -> Option<Place> {
        let given = self.text(name)?;
        Some(match meaning(&given, &SWITCH) {
            Some(false) => Place::Off,
            Some(true) => Place::On,
            None => Place::Named(given.into()),
        })
    }

    /// For one that has no usual place.
    fn path(&self, name: &str) -> Result<Option<PathBuf>> {
        match self.place(name) {
            None | Some(Place::Off) => Ok(None),
            Some(Place::Named(path)) => Ok(Some(path)),
            Some(Place::On) => {
                let given = self.text(name).unwrap_or_default();
                refuse!(InvalidSetting, "{name} is {given:?}, but must be a path, such as ./out, or off")
            }
        }
    }

    fn choice<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.text(name) else { return Ok(None) };
        let as_switch = || meaning(if meaning(&given, &SWITCH)? { "on" } else { "off" }.as_ref(), choices);
        let Some(value) = meaning(&given, choices).or_else(as_switch) else {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            refuse!(InvalidSetting, "{name} is {given:?}, but must be one of: {}", words.join(", "));
        };
        Ok(Some(value))
    }

    fn switch(&self, name: &str) -> Result<bool> {
        Ok(self.choice(name, &[("off", false), ("on", true)])?.unwrap_or_default())
    }

    fn number<T: std::str::FromStr>(&self, name: &str, of_what: &str) -> Result<Option<T>> {
        let Some(given) = self.text(name) else { return Ok(None) };
        match given.to_str().and_then(|text| text.trim().parse().ok()) {
            None => refuse!(InvalidSetting, "{name} is {given:?}, but must be a {of_what}'s number, from 0"),
            number => Ok(number),
        }
    }

    fn inspect(&self) -> Result<Inspect> {
        let graph = self.number("KERNWELD_GRAPH", "graph")?;
        let formats: [(&str, Draw); 3] = [
            ("KERNWELD_DOT", Explanation::to_dot),
            ("KERNWELD_SVG", Explanation::to_svg),
            ("KERNWELD_HTML", Explanation::to_html),
        ];
        let drawing = |(name, draw)| self.path(name).map(|path| path.map(|path| (draw, path))).transpose();
        let drawings = formats.into_iter().filter_map(drawing).collect::<Result<_>>()?;
        Ok(Inspect {
            graph,
            drawings,
            trace: None,
            verify: self.path("KERNWELD_VERIFY")?,
            record: self.path("KERNWELD_RECORD")?,
            record_all: self.switch("KERNWELD_RECORD_ALL")?,
            no_data: self.switch("KERNWELD_RECORD_NO_DATA")?,
        })
    }

    /// Zero leaves the count to the device.
    fn threads(&self) -> Result<usize> {
        let Some(given) = self.text("KERNWELD_THREADS") else { return Ok(0) };
        match given.to_str().and_then(|text| text.trim().parse().ok()) {
            Some(threads @ 1..=MOST_THREADS) => Ok(threads),
            _ => {
                refuse!(InvalidSetting, "KERNWELD_THREADS is {given:?}, but must be a number from 1 to {MOST_THREADS}")
            }
        }
    }

    fn cache(&self) -> Option<PathBuf> {
        match self.place("KERNWELD_CACHE") {
            Some(Place::Off) => None,
            Some(Place::Named(folder)) => Some(folder),
            Some(Place::On) | None => {
                let folder = |name| self.text(name).map(PathBuf::from);
                Some(folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?.join("kernweld"))
            }
        }
    }
}

/// The settings that these environment variables give.
pub fn settings_from(variable: impl Fn(&str) -> Option<OsString>) -> Result<Settings> {
    let env = Variables(variable);
    let levels =
        [("0", Level::Plain), ("1", Level::Fuse), ("2", Level::Full), ("off", Level::Plain), ("on", Level::Full)];
    let times = [("background", Compile::Background), ("wait", Compile::Wait)];
    let strategies = [("balanced", Strategy::Balanced), ("waves", Strategy::Waves), ("chains", Strategy::Chains)];
    let widths =
        [("widest", Vectors::Widest), ("256", Vectors::Avx2), ("128", Vectors::Portable), ("off", Vectors::Off)];
    let [text, json] = [Explain::Text, Explain::Json].map(Some);
    let explanations = [("text", text), ("json", json), ("off", None), ("on", text)];
    let findings = env.path("KERNWELD_CHECK");
    let findings = findings.map_err(|why| error(why.kind(), format!("{why}; `kernweld check` prints the findings")))?;
    let targets: Vec<_> = TARGET_NAMES.iter().filter_map(|&name| Some((name, target_named(name)?))).collect();
    let holds = env.choice("KERNWELD_HOLD", &[("off", false), ("on", true)])?.unwrap_or(true);
    // This one is NVIDIA's, and its driver's to refuse.
    let is_blocking = env.text("CUDA_LAUNCH_BLOCKING").is_some_and(|given| meaning(&given, &SWITCH) != Some(false));
    Ok(Settings {
        device: env.choice("KERNWELD_DEVICE", &[("cpu", DeviceKind::Cpu), ("cuda", DeviceKind::Cuda)])?,
        gpu: env.number("KERNWELD_GPU", "GPU")?.unwrap_or(0),
        level: env.choice("KERNWELD_OPT", &levels)?.unwrap_or_default(),
        compile: env.choice("KERNWELD_COMPILE", &times)?.unwrap_or_default(),
        cache: env.cache(),
        check: findings.is_some(),
        trace: env.path("KERNWELD_TRACE")?,
        skip: env.text("KERNWELD_SKIP").unwrap_or_default().to_string_lossy().into(),
        never_holds: !holds || is_blocking,
        diagnostics: Diagnostics {
            plant: env.choice("KERNWELD_PLANT", &Plant::NAMED)?,
            inspect: env.inspect()?,
            plan_for: env.choice("KERNWELD_PLAN_FOR", &targets)?,
            strategy: env.choice("KERNWELD_STRATEGY", &strategies)?,
            audit: env.switch("KERNWELD_AUDIT")?,
            dump: env.path("KERNWELD_DUMP")?,
            findings,
            explain: env.choice("KERNWELD_EXPLAIN", &explanations)?.flatten(),
            dot: env.switch("DEBUG_HIP_GRAPH_DOT_PRINT")?.then(|| ".".into()),
            holding: None,
            no_pipelines: false,
            cpu: kernweld_cpu::Config {
                workers: env.threads()?,
                vectors: env.choice("KERNWELD_VECTORS", &widths)?.unwrap_or_default(),
                ..Default::default()
            },
        },
    })
}

/// Whether errors that are logged reach anyone.
pub fn logs_errors() -> bool {
    tracing::enabled!(tracing::Level::ERROR) || log::log_enabled!(log::Level::Error)
}

/// Sends `tracing` events to standard error, if `KERNWELD_LOG` asks for that.
pub fn start_log() -> Result<()> {
    let levels = [
        ("off", LevelFilter::Off),
        ("error", LevelFilter::Error),
        ("warn", LevelFilter::Warn),
        ("info", LevelFilter::Info),
        ("debug", LevelFilter::Debug),
        ("on", LevelFilter::Info),
    ];
    if let Some(level) = Variables(|name: &str| std::env::var_os(name)).choice("KERNWELD_LOG", &levels)? {
        // This fails if there is a logger already, which then stays. Unlike `tracing`'s own, it works in a thread that is ending.
        let _ = env_logger::Builder::new().filter_module("kernweld", level).try_init();
    }
    Ok(())
}

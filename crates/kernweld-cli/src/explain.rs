//! `kernweld explain`: runs a program with its runtime set to describe each graph, or plans a recording.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use kernweld::internal::REPORT_VARIABLE;
use kernweld::{Explanation, Recording, Settings};
use kernweld_inspect::explanation::EXPLAINED_VARIABLE;

use crate::program::Program;
use crate::record::plain;

#[derive(clap::Args)]
pub struct Options {
    /// Plan for this GPU, such as sm_90. A program then runs that plan on the CPU.
    #[arg(long = "for", value_name = "GPU", value_parser = known_gpu)]
    gpu: Option<String>,
    /// Print one line of JSON for each graph.
    #[arg(long)]
    json: bool,
    /// Draw every node for Graphviz.
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    /// Draw the graph and its plan side by side, with repeats folded.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write a page that zooms, searches and folds, and needs no network.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The graph to draw.
    #[arg(long, value_name = "N", default_value_t = 0)]
    graph: u64,
    #[command(flatten)]
    program: Program,
}

type Draw = fn(&Explanation) -> String;

const PLAN_FOR: &str = "KERNWELD_PLAN_FOR";

const NO_GRAPH: &str = "kernweld: nothing was explained: the program made no graph that kernweld could take, and repeated no launches\n  \
                        a program that uses NVIDIA's CUDA needs `kernweld explain -- kernweld run -- PROGRAM`";

fn known_gpu(name: &str) -> kernweld::Result<String> {
    kernweld::internal::settings_from(|variable| (variable == PLAN_FOR).then(|| name.into())).map(|_| name.into())
}

pub fn run(options: Options) -> Result<ExitCode> {
    match options.program.recording() {
        Some(file) => plan_recording(file, &options).map(|()| ExitCode::SUCCESS),
        None => run_program(options),
    }
}

fn plan_recording(file: &Path, Options { gpu, json, dot, svg, html, .. }: &Options) -> Result<()> {
    let mut settings = Settings::from_env()?;
    if let Some(gpu) = gpu {
        kernweld::internal::diagnostics(&mut settings).plan_for = kernweld::internal::target_named(gpu);
    }
    let explanation = Recording::open(file)?.explain(&settings)?;
    let text = if *json { explanation.to_json() } else { explanation.to_string() };
    text.lines().for_each(|line| eprintln!("{}", plain(line)));

    let drawings: [(_, Draw); 3] =
        [(dot, Explanation::to_dot), (svg, Explanation::to_svg), (html, Explanation::to_html)];
    for (path, draw) in drawings {
        if let Some(path) = path {
            std::fs::write(path, draw(&explanation)).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

fn run_program(Options { gpu, json, dot, svg, html, graph, program }: Options) -> Result<ExitCode> {
    let mut command = program.command()?;
    command.env("KERNWELD_EXPLAIN", if json { "json" } else { "text" }).env("KERNWELD_GRAPH", graph.to_string());
    if let Some(gpu) = gpu {
        command.env("KERNWELD_DEVICE", "cpu").env(PLAN_FOR, gpu);
    }
    let drawings = [("KERNWELD_DOT", dot), ("KERNWELD_SVG", svg), ("KERNWELD_HTML", html)];
    let drawings: Vec<_> = drawings.into_iter().filter_map(|(variable, path)| Some((variable, path?))).collect();
    if !json && std::env::var_os(REPORT_VARIABLE).is_none() {
        // Under `kernweld run`, only the report tells of plain launches, and of graphs that are left as they are.
        command.env(REPORT_VARIABLE, "1");
    }
    let folder = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;
    let explained = std::path::absolute(folder.path().join("explained"))?;
    command.env(EXPLAINED_VARIABLE, &explained);
    let status = program.run_for(command, &drawings, &format!("graph {graph} was not drawn"))?;
    if !explained.exists() {
        eprintln!("{NO_GRAPH}");
    }
    Ok(status)
}

//! hipRTC: compiling HIP source to PTX while the program runs. It needs clang, and no device.

use crate::abi::*;
use crate::call::{contain, enclosing_function, report};
use crate::error::{Result, failure};
use crate::handle::Table;
use parking_lot::Mutex;
use std::ffi::CString;
use std::fmt::Write;

static PROGRAMS: Table<Mutex<Program>> = Table::new("a hipRTC program", HIPRTC_ERROR_INVALID_PROGRAM);

/// Starts the name of each variable that makes the compiler instantiate and mangle a name expression.
const PROBE: &str = "__kernweld_name_";

#[derive(Default)]
struct Program {
    source: String,
    name: String,
    headers: Vec<(String, String)>,
    expressions: Vec<String>,
    log: String,
    /// The PTX, and what each expression became.
    compiled: Option<(String, Vec<Option<CString>>)>,
}

impl Program {
    fn compile(&mut self, options: &[&str]) -> Result {
        let mut source = format!("{}\n#line 1 \"name expressions\"\n", self.source);
        for (index, expression) in self.expressions.iter().enumerate() {
            let name = expression.trim().trim_start_matches('&');
            let _ = writeln!(source, "__device__ const void *{PROBE}{index} = (const void *)&{name};");
        }
        let headers: Vec<_> = self.headers.iter().map(|(name, text)| (&**name, &**text)).collect();
        self.compiled = None;
        let compiled = kernweld_toolchain::compile_to_ptx(&source, &self.name, &headers, options).map_err(|log| {
            self.log = log;
            failure!(HIPRTC_ERROR_COMPILATION, "{}", self.log)
        })?;
        // A probe is one line of PTX, such as `.global .u64 __kernweld_name_0 = generic(name);`.
        let (probes, code): (Vec<_>, Vec<_>) =
            compiled.ptx.split_inclusive('\n').partition(|line| line.contains(PROBE));
        let lowered = (0..self.expressions.len()).map(|index| {
            let (_, value) = probes.iter().find_map(|line| line.split_once(&format!("{PROBE}{index} = ")))?;
            CString::new(value.trim_start_matches("generic(").trim_end_matches([')', ';', '\n'])).ok()
        });
        (self.log, self.compiled) = (compiled.log, Some((code.concat(), lowered.collect())));
        Ok(())
    }

    fn code(&self) -> Result<&str> {
        let compiled = self.compiled.as_ref();
        Ok(&compiled.ok_or_else(|| failure!(HIPRTC_ERROR_INVALID_PROGRAM, "the program has not been compiled"))?.0)
    }
}

/// As [`crate::call::call`], with hipRTC's codes.
fn call<F: FnOnce() -> Result>(body: F) -> hiprtcResult {
    let Err(failure) = contain(HIPRTC_ERROR_INTERNAL_ERROR, body) else { return HIPRTC_SUCCESS };
    let failure = failure.recoded(hipErrorInvalidValue, HIPRTC_ERROR_INVALID_INPUT);
    // A wrong KERNWELD_LOG is reported by the first call that opens the device.
    let _ = kernweld::internal::start_log();
    report(enclosing_function::<F>(), hiprtcResult_NAMES, &failure);
    failure.code
}

fn texts(list: In<In<u8>>, count: i32, name: &str) -> Result<Vec<String>> {
    let count =
        count.try_into().map_err(|_| failure!(HIPRTC_ERROR_INVALID_INPUT, "there cannot be {count} `{name}`"))?;
    list.map(count, name, |text| Ok(text.text(name)?.into_owned()))
}

/// An empty log has size 0, so its buffer has no room even for a zero.
fn size_of_text(text: &str) -> usize {
    if text.is_empty() { 0 } else { text.len() + 1 }
}

fn give_text(text: &str, buffer: Out<u8>) -> Result {
    if !text.is_empty() {
        buffer.set("buffer", 0)?;
    }
    buffer.offer_text(text, size_of_text(text));
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetErrorString(result: hiprtcResult) -> In<u8> {
    In::lend_text(name_of(hiprtcResult_NAMES, result).unwrap_or(c"not a hiprtcResult"))
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcVersion(major: Out<i32>, minor: Out<i32>) -> hiprtcResult {
    call(|| major.set("major", HIP_VERSION_MAJOR as i32).and(minor.set("minor", HIP_VERSION_MINOR as i32)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcCreateProgram(
    program: Out<hiprtcProgram>,
    source: In<u8>,
    name: In<u8>,
    count: i32,
    headers: In<In<u8>>,
    names: In<In<u8>>,
) -> hiprtcResult {
    call(|| {
        let (source, name) = (source.text("source")?.into(), name.text("name").unwrap_or("program".into()).into());
        let headers = std::iter::zip(texts(names, count, "headerNames")?, texts(headers, count, "headers")?).collect();
        program
            .give("program", || Ok(PROGRAMS.add(Mutex::new(Program { source, name, headers, ..Default::default() }))))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcDestroyProgram(program: Out<hiprtcProgram>) -> hiprtcResult {
    call(|| PROGRAMS.take(program.read("program")?).map(|_| program.offer(0)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcCompileProgram(program: hiprtcProgram, count: i32, options: In<In<u8>>) -> hiprtcResult {
    call(|| {
        let options = texts(options, count, "options")?;
        PROGRAMS.get(program)?.lock().compile(&options.iter().map(String::as_str).collect::<Vec<_>>())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcAddNameExpression(program: hiprtcProgram, expression: In<u8>) -> hiprtcResult {
    call(|| {
        let (program, expression) = (PROGRAMS.get(program)?, expression.text("expression")?);
        let mut program = program.lock();
        if program.compiled.is_some() {
            return Err(failure!(
                HIPRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION,
                "the program is compiled already"
            ));
        }
        program.expressions.push(expression.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetLoweredName(
    program: hiprtcProgram,
    expression: In<u8>,
    lowered: Out<In<u8>>,
) -> hiprtcResult {
    call(|| {
        let (program, expression) = (PROGRAMS.get(program)?, expression.text("expression")?);
        let program = program.lock();
        let Some((_, names)) = &program.compiled else {
            return Err(failure!(
                HIPRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION,
                "the program has not been compiled"
            ));
        };
        let name = program.expressions.iter().position(|added| *added == expression).and_then(|at| names[at].as_ref());
        let name =
            name.ok_or_else(|| failure!(HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID, "{expression:?} was not added"))?;
        lowered.set("lowered", In::lend_text(name))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetProgramLogSize(program: hiprtcProgram, bytes: Out<u64>) -> hiprtcResult {
    call(|| bytes.set("size", size_of_text(&PROGRAMS.get(program)?.lock().log) as u64))
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetProgramLog(program: hiprtcProgram, log: Out<u8>) -> hiprtcResult {
    call(|| give_text(&PROGRAMS.get(program)?.lock().log, log))
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetCodeSize(program: hiprtcProgram, bytes: Out<u64>) -> hiprtcResult {
    call(|| bytes.set("size", size_of_text(PROGRAMS.get(program)?.lock().code()?) as u64))
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetCode(program: hiprtcProgram, code: Out<u8>) -> hiprtcResult {
    call(|| give_text(PROGRAMS.get(program)?.lock().code()?, code))
}

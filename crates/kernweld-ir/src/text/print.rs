//! Prints a kernel. Values are numbered in the order of their definitions, so equal kernels give equal text.

use crate::*;
use std::fmt;

impl fmt::Display for Header {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Header { name, target, version: (major, minor), argument_bytes, .. } = self;
        write!(out, "kernel {name} target {target} version {major} {minor} arguments {argument_bytes}")?;
        if self.is_lifted {
            out.write_str(" lifted")?;
        }
        let usual = Header::new("");
        for (name, memory, usual) in [
            ("shared", (self.shared_bytes, self.shared_alignment), (0, usual.shared_alignment)),
            ("local", (self.local_bytes, self.local_alignment), (0, usual.local_alignment)),
        ] {
            if memory != usual {
                write!(out, " {name} {} {}", memory.0, memory.1)?;
            }
        }
        for (name, size) in [("grid", self.grid), ("block", self.block)] {
            size.into_iter().try_for_each(|[x, y, z]| write!(out, " {name} {x} {y} {z}"))?;
        }
        if self.max_threads != 0 {
            write!(out, " threads {}", self.max_threads)?;
        }
        writeln!(out)?;
        self.variables.iter().try_for_each(|(name, bytes)| writeln!(out, "variable {name} {bytes}"))?;
        for table in &self.tables {
            out.write_str("table ")?;
            table.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
            writeln!(out)?;
        }
        Ok(())
    }
}

struct Names<'a> {
    kernel: &'a Kernel,
    numbers: Vec<u32>,
}

impl Names<'_> {
    fn used(&self, value: Value) -> String {
        let ValueData { ty, definition } = self.kernel[value];
        match definition {
            Definition::Constant(bits) if ty == Type::Bool => (bits != 0).to_string(),
            Definition::Constant(bits) if ty.signed(bits).unsigned_abs() < 1 << 20 => {
                format!("{}:{}", ty.signed(bits), ty.word())
            }
            Definition::Constant(bits) => format!("{bits:#x}:{}", ty.word()),
            Definition::Undefined => format!("undefined:{}", ty.word()),
            _ => format!("v{}", self.numbers[value.index()]),
        }
    }

    fn uses(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.used(value)).collect::<Vec<_>>().join(", ")
    }

    fn definitions(&self, values: &[Value]) -> String {
        let typed = |&value: &Value| format!("{}: {}", self.used(value), self.kernel.ty(value).word());
        values.iter().map(typed).collect::<Vec<_>>().join(", ")
    }

    fn edge(&self, edge: &Edge) -> String {
        format!("b{}{}", edge.to.0, around("(", self.uses(&edge.values), ")"))
    }
}

fn around(before: &str, text: String, after: &str) -> String {
    if text.is_empty() { text } else { format!("{before}{text}{after}") }
}

impl fmt::Display for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut names = Names { kernel: self, numbers: vec![u32::MAX; self.values.len()] };
        let defined = |block: Block| self[block].parameters.iter().chain(self.body(block).flat_map(|it| &it.results));
        self.block_handles().flat_map(defined).zip(0..).for_each(|(value, at)| names.numbers[value.index()] = at);
        write!(out, "{}", self.header)?;
        for block in self.block_handles() {
            writeln!(out, "b{}{}:", block.0, around("(", names.definitions(&self[block].parameters), ")"))?;
            for Instruction { op, operands, results, guard, .. } in self.body(block) {
                let (results, operands) = (names.definitions(results), names.uses(operands));
                let guard = around(" if ", names.uses(guard.as_slice()), "");
                writeln!(out, "  {}{op}{}{guard}", around("", results, " = "), around(" ", operands, ""))?;
            }
            match &self[block].exit {
                Exit::Return => writeln!(out, "  return")?,
                Exit::Trap => writeln!(out, "  trap")?,
                Exit::Jump(edge) => writeln!(out, "  jump {}", names.edge(edge))?,
                Exit::Branch(condition, [yes, no]) => {
                    writeln!(out, "  branch {}, {}, {}", names.used(*condition), names.edge(yes), names.edge(no))?
                }
            }
        }
        Ok(())
    }
}

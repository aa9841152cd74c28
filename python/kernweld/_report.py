"""What this process has gained, and what stops more. Times are in seconds."""

import html
import json
from dataclasses import dataclass, fields
from typing import Literal, TypedDict
from urllib.parse import quote

from kernweld._runtime import Error, call_for_text, loaded


class Process(TypedDict):
    pid: int
    host: str
    command: str
    rank: int | None


class Gpu(TypedDict):
    index: int
    name: str
    uuid: str


class Obstacle(TypedDict):
    """One reason why launches stay apart. `kernels` counts them by name."""

    kind: str
    seconds: float
    launches: int
    reason: str
    advice: str
    example: str | None
    kernels: dict[str, int]
    graphs: list[int]
    waits: list[dict[str, object]]


class Repeat(TypedDict):
    """Calls that the program keeps making outside any graph. `held`, `passed` and `departures` count its rounds."""

    calls: int
    census: dict[str, int]
    streams: int
    ends_with: str | None
    standing: Literal["found", "on_trial", "held", "no_faster", "may_block", "too_short", "given_up"]
    why: str | None
    held: int
    passed: int
    departures: int
    seconds_a_call: list[float] | None


class Graph(TypedDict):
    number: int
    repeat: Repeat | None
    gpu: int | None
    state: Literal["fused", "rewritten", "unchanged", "waiting"]
    why: str | None
    nodes: int | None
    launches: int | None
    runs: int
    fused_runs: int
    kept_order: dict[str, int]
    seconds_before: float | None
    seconds_after: float | None
    saved_seconds: float
    is_measured: bool


class Kernel(TypedDict):
    name: str
    symbol: str
    standing: Literal["proven", "lifted", "undecided", "ptx", "refused", "unread"]
    why: str | None


@dataclass(frozen=True, repr=False)
class Report:
    """The fields of `kernweld run --json`, with the printed report as `text`, and SVG `drawings` by graph."""

    process: Process
    gpus: list[Gpu]
    run_seconds: float
    saved_seconds: float
    launch_seconds: float
    launch_share: float
    plain_launches: int
    graph_launches: int
    obstacles: list[Obstacle]
    graphs: list[Graph]
    unlisted_graphs: int
    repeats: list[Repeat]
    kernels: list[Kernel]
    text: str
    drawings: dict[int, str]

    def __repr__(self) -> str:
        return self.text.rstrip("\n")

    def _repr_html_(self) -> str:
        # As images, the drawings' styles and names stay out of the notebook's page.
        images = (
            f'<p><img alt="graph {number}" style="max-width: 100%" src="data:image/svg+xml,{quote(svg)}"></p>'
            for number, svg in self.drawings.items()
        )
        return f"<pre>{html.escape(self.text)}</pre>{''.join(images)}"


def report() -> Report:
    """This process's report so far. It prints as a table, and a notebook also shows its busiest graphs.

    Raises `Error` unless `enable` has been called, or the program runs under `kernweld run`.
    """
    text = call_for_text(loaded(), "kw_internal_report")
    if text is None:
        raise Error("kernweld failed while making its report")
    answer = json.loads(text)
    drawings = {drawing["graph"]: drawing["svg"] for drawing in answer["drawings"]}
    values = answer["report"] | {"text": answer["text"], "drawings": drawings}
    return Report(**{field.name: values[field.name] for field in fields(Report)})

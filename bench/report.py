"""The benchmark's table and chart."""

from dataclasses import dataclass
from pathlib import Path

from harness import Measurement
from workloads import WORKLOADS, CostModel

LABELS = {
    "cdfsql": "cdfsql",
    "expert": "Expert, by hand",
    "old": "cognite-databricks",
    "rewritten": "Its rewriter",
}
COLOURS = {"cdfsql": "#1b7f5c", "expert": "#7a8cc4", "old": "#c9a227"}


@dataclass
class WorkloadResult:
    cost: Measurement
    is_correct: bool


Results = dict[str, dict[str, WorkloadResult]]


def format_table(results: Results, size: CostModel) -> str:
    lines = [
        f"\nAt {size.latency * 1_000:g} ms a request\n",
        "| Workload | Contender | Seconds | Times cdfsql's | CPU seconds | Peak MB | Requests | Floor |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for workload in WORKLOADS:
        baseline = results.get("cdfsql", {}).get(workload.name)
        for name, outcomes in results.items():
            if outcome := outcomes.get(workload.name):
                cost = outcome.cost
                ratio = f"{cost.seconds / baseline.cost.seconds:.1f}" if baseline else ""
                cells = [
                    workload.title,
                    LABELS[name] + ("" if outcome.is_correct else ", WRONG RESULT"),
                    f"{cost.seconds:.3f}",
                    ratio,
                ]
                cells += [
                    f"{cost.cpu:.2f}",
                    f"{cost.megabytes:.0f}",
                    str(cost.requests),
                    f"{workload.floor(size):.3f}",
                ]
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw_chart(results: Results, size: CostModel, path: Path) -> None:
    from matplotlib.figure import Figure

    workloads = [workload for workload in WORKLOADS if workload.name in results["cdfsql"]]
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    axes = figure.subplots()
    for offset, name in enumerate(name for name in COLOURS if name in results):
        seconds = [results[name][workload.name].cost.seconds for workload in workloads]
        bars = axes.barh(
            [row + (offset - 1) * 0.28 for row in range(len(workloads))],
            seconds,
            0.26,
            color=COLOURS[name],
            label=LABELS[name],
        )
        axes.bar_label(
            bars,
            [f"{value:.2f}" if value < 10 else f"{value:.0f}" for value in seconds],
            padding=3,
            fontsize=8,
        )
    axes.set_yticks(range(len(workloads)), [workload.title for workload in workloads])
    axes.set(xscale="log", xlabel=f"Seconds, against the simulator at {size.latency * 1_000:g} ms a request")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)

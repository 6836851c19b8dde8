"""Harness annealing: how a policy's use of its harness changes over GRPO."""

from collections.abc import Iterator

from evoharness.report import charts
from evoharness.report.charts import Axis, Mark
from evoharness.report.content import Figure, Section
from evoharness.report.source import Row, Source, Table
from evoharness.report.words import NUMBER, PERCENT, Estimate, count, quoted

_CURVES = """
    SELECT policy, step, value, ci_low, ci_high, n_seeds
    FROM training_curves
    WHERE {where}
    ORDER BY policy, step
"""
_MIX = """
    SELECT measure AS verb, step, value, ci_low, ci_high, n_seeds
    FROM training_curves
    WHERE {where} AND measure NOT IN ('success', 'harness_calls')
    QUALIFY max(value) OVER (PARTITION BY measure) > 0
    ORDER BY verb, step
"""
_UPDATES = Axis("update", NUMBER)
_AXES = {"harness_calls": Axis("calls per episode", NUMBER), "success": Axis("pass rate", PERCENT)}
_TITLES = {
    ("train", "harness_calls"): "Harness calls in training",
    ("train", "success"): "Pass rate in training",
    ("val", "harness_calls"): "Harness calls on val",
    ("val", "success"): "Pass rate on val",
}
_CAPTION = "Means over the seeds."


def section(source: Source) -> Section:
    found = Section(
        "annealing",
        "Harness annealing",
        "Calls that fall while the pass rate holds are annealing. If both fall, the policy may be "
        "dodging a price at the task's expense.",
    )
    for kind, tab in (("training", "policies"), ("trial", "tuning trials")):
        if not source.has("training_episodes", kind=kind):
            continue
        tables = {
            (split, measure): source.query(_CURVES, kind=kind, split=split, measure=measure)
            for split, measure in _TITLES
        }
        for (split, measure), table in tables.items():
            plot = charts.lines(_marks(table, "policy"), _UPDATES, _AXES[measure])
            found.add(tab, [Figure(_TITLES[split, measure], _CAPTION, table, plot)])
        for policy in dict.fromkeys(row["policy"] for row in tables["train", "success"]):
            mix = source.query(_MIX, kind=kind, split="train", policy=policy)
            plot = charts.lines(_marks(mix, "verb"), _UPDATES, _AXES["harness_calls"])
            found.add(tab, [Figure(f"The mix of calls: {policy}", _CAPTION, mix, plot)])
            calls, success = ([r for r in tables["val", m] if r["policy"] == policy] for m in _AXES)
            if kind == "training" and len(calls) > 1:
                found.find("Policies", *_finding(policy, calls, success))
    return found


def _marks(table: Table, series: str) -> Iterator[Mark]:
    for row in table:
        value, notes = Estimate.of(row, "value"), [count(row["n_seeds"], "seed")]
        yield Mark(f"update {row['step']}", row[series], value, Estimate(row["step"]), notes)


def _finding(policy: str, calls: list[Row], success: list[Row]) -> list[str]:
    answers, grounds = [], []
    for noun, rows, unit in (("harness calls", calls, NUMBER), ("pass rate", success, PERCENT)):
        first, last = (Estimate.of(row, "value") for row in (rows[0], rows[-1]))
        if last.below(first) or first.below(last):
            answers.append(f"the {noun} {'fell' if last.below(first) else 'rose'}")
        else:
            answers.append(f"the change in {noun} is inconclusive")
        grounds.append(f"the {noun} went from {unit.say(first)} to {unit.say(last)}")
    span = f"On val, between updates {calls[0]['step']} and {calls[-1]['step']}"
    return [
        f"As {quoted(policy)} trained, {', and '.join(answers)}.",
        f"{span}, {', and '.join(grounds)}.",
        "A change counts only where the intervals lie apart.",
        "With one seed, this speaks of one training." if calls[-1]["n_seeds"] == 1 else "",
    ]

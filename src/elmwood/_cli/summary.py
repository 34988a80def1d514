"""What a command found, in words and as JSON."""

import json
from typing import Any

from elmwood._cli.choices import METRICS
from elmwood._cli.terminal import note, say
from elmwood._data.readers.account import figure
from elmwood._data.readers.dataset import Dataset

TITLES = {name: metric.title for name, metric in METRICS.items()} | {
    "without_copies": "Without the copies of training rows",
    "baseline": "Trivial baseline",
}


def remark(data: Dataset, *lines: str) -> None:
    """Show each note once, and keep it for the JSON."""
    for line in lines:
        if line not in data.notes:
            data.notes.append(line)
            note(line)


def facts(data: Dataset, metric: str) -> dict[str, Any]:
    reading = data.reading
    return {
        "rows": data.n_rows,
        "task": reading.task,
        "targets": reading.target_names,
        "columns": {column.name: column.kind for column in reading.others}
        | dict.fromkeys(reading.sparse, "number"),
        "notes": data.notes,
        "metric": metric,
    }


def describe_score(result: dict[str, Any], where: str) -> list[str]:
    score = figure(result["score"])
    if result.get("deviation") is not None:
        score += f" ± {figure(result['deviation'])} over {len(result['trials'])} trials"
    shown = [(title, result[key]) for key, title in TITLES.items() if result.get(key) is not None]
    beside = [f"  {title}: {figure(value)}" for title, value in shown]
    return [f"{TITLES[result['metric']]}: {score} ({where})", *beside]


def show(result: dict[str, Any], lines: list[str], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        say(*lines)

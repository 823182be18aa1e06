"""Running the command in this process, and small tables to run it on."""

import json

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from cvx_expconcave.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def answer(*arguments, code=0):
    """The JSON that the command prints, which may not use Python's NaN and Infinity."""
    result = run(*arguments, "--json")
    assert result.exit_code == code, result.stderr

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(result.stdout, parse_constant=refuse)


def refusal(*arguments):
    """The one line of a command that ends on bad input."""
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def patients(count=30):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 70, count),
            "blood pressure": random.normal(120, 10, count).round(1),
            "income": random.normal(3000, 900, count).round(2),
            "dose": random.normal(size=count).round(3),
        }
    )
    return frame.assign(outcome=np.where(frame.dose + random.normal(size=count) > 0, "yes", "no"))


def prices(count=30):
    walks = np.random.default_rng(1).normal(0, 0.02, (count, 3)).cumsum(axis=0)
    dates = pd.bdate_range("2024-01-03", periods=count, name="Date")
    return pd.DataFrame((np.exp(walks) * [30, 150, 1800]).round(2), dates, ["Acme", "Bolt Co", "Crane"])


def saved(folder, text, name="table.csv"):
    path = folder / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path

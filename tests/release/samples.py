import json
from pathlib import Path

from typer.testing import CliRunner

from whisperq.cli import app

STORED = Path(__file__).parent / "stored"
ROOT = Path(__file__).parents[2]


def read(path):
    text = Path(path).read_text(encoding="utf-8")
    return (
        [json.loads(line) for line in text.split("\n") if line] if Path(path).suffix == ".jsonl" else json.loads(text)
    )


def run(*arguments, status=0):
    """In process. `main` would replace the signal and log handlers of the whole test run."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stdout


def fields(content, path=""):
    """Every key's path. The items of a list count as one."""
    if isinstance(content, list):
        return {found for item in content for found in fields(item, path)}
    if isinstance(content, dict):
        return {found for key, value in content.items() for found in (path + key, *fields(value, f"{path}{key}."))}
    return set()


HEARD = read(STORED / "tokens.json")
CLIP = ROOT / "calibration" / "demo" / "evaluation" / HEARD["clip"]

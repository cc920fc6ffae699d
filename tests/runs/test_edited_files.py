"""A run's files after an editor or a spreadsheet has had them."""

import re
import shutil
from statistics import fmean

import pytest
from helpers import SMALL, cli, contents, outcome, signal_in_update

from benchmarks.common import rows, words
from jaxrl.reports.results import read_groups

TRAIN = ["train", "ppo/cartpole", *words(SMALL), "eval_every=1000", "eval_episodes=3", "seeds=3,5"]
# Each takes and gives a table's lines.
HARMLESS = {
    "crlf": lambda lines: [line + "\r" for line in lines],
    "mark": lambda lines: ["\ufeff" + lines[0], *lines[1:]],
    "index": lambda lines: [f"{i - 1 if i else ''},{line}" for i, line in enumerate(lines)],
    "columns": lambda lines: [",".join(line.split(",")[::-1]) for line in lines],
    "spreadsheet": lambda lines: [*(re.sub(r"\.0+\b", "", line) for line in lines), ",,,"],
    "quoted": lambda lines: ['"' + line.replace(",", '","') + '"' for line in lines],
}
HARMFUL = {
    "sorted": lambda lines: [lines[0], *sorted(lines[1:], key=lambda x: float(x.split(",")[2]))],
    "head": lambda lines: lines[: len(lines) // 2],
    "tail": lambda lines: [lines[0], *lines[len(lines) // 2 :]],
    "doubled": lambda lines: [lines[0], *(line for line in lines[1:] for _ in range(2))],
    "semicolons": lambda lines: [line.replace(",", ";") for line in lines],
}


def rewrite(path, change):
    path.write_bytes("".join(x + "\n" for x in change(path.read_text().splitlines())).encode())


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def report(run, out):
    status, _, err = cli("report", run, "--out", out)
    return (status, err) if status else (status, rows(out / "scores.csv"))


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture(scope="module")
def stopped_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    with signal_in_update(14):
        assert cli(*TRAIN, "--out", folder).status == 143
    return folder


@pytest.fixture
def stopped(stopped_run, tmp_path):
    return shutil.copytree(stopped_run, tmp_path / "stopped")


@pytest.mark.parametrize("how", HARMLESS)
def test_tables_that_were_saved_again_resume_and_report_as_they_were(how, stopped, run, tmp_path):
    for table in stopped.glob("*.csv"):
        rewrite(table, HARMLESS[how])
    edited = (stopped / "episodes.csv").read_bytes()
    assert cli("resume", stopped).status == 0
    assert outcome(stopped) == outcome(run)
    assert [path.read_bytes() for path in stopped.glob("edited-*/episodes.csv")] == [edited]

    rewrite(run / "episodes.csv", HARMLESS[how])
    result = read_groups([run], 100_000, "training")["ppo/cartpole"]["CartPole-v1"][1]
    own = [row for row in rows(stopped / "episodes.csv") if row["seed"] == "5"]
    assert result.score == pytest.approx(fmean(float(row["episode_return"]) for row in own))


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("how", HARMFUL)
def test_a_report_refuses_episodes_that_are_not_the_runs(how, marked, run, tmp_path):
    if not marked:  # As format 1 allows.
        replace(run / "summary.json", "episodes_mark", "other")
    rewrite(run / "episodes.csv", HARMFUL[how])
    status, err = report(run, tmp_path / "report")
    assert (status, "episodes.csv" in err) == (2, True)


def test_an_older_table_falls_back_to_a_checkpoint_that_it_reaches(stopped, run):
    rewrite(stopped / "episodes.csv", lambda lines: lines[:-2])
    status, _, err = cli("resume", stopped)
    assert (status, "falling back to step 1,536" in err) == (0, True)
    assert outcome(stopped) == outcome(run)


def test_a_sorted_table_is_refused_and_nothing_is_changed(stopped):
    rewrite(stopped / "episodes.csv", HARMFUL["sorted"])
    before = contents(stopped)
    status, _, err = cli("resume", stopped)
    assert (status, "changed, added or sorted" in err, contents(stopped)) == (2, True, before)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("gamma = 0.98", "gamma = 0.5", "agent.gamma was 0.98 and is 0.5"),
        ("gamma = 0.98\n", "", "agent.gamma was 0.98 and is None"),
        ("total_steps = 2048", "total_steps = 1920", "may only be raised"),
    ],
)
def test_an_edited_setting_is_refused(old, new, cause, stopped):
    replace(stopped / "config.toml", old, new)
    before = contents(stopped)
    status, _, err = cli("resume", stopped)
    assert (status, cause in err, contents(stopped)) == (2, True, before)
    assert "gamma" not in old or cause in cli("eval", stopped).err


def test_a_config_may_be_saved_again_with_another_label(stopped, tmp_path):
    replace(stopped / "config.toml", 'label = "ppo/cartpole"', 'label = "=1+1 *x* <b>"')
    rewrite(stopped / "config.toml", HARMLESS["crlf"])
    assert cli("resume", stopped).status == 0
    assert report(stopped, tmp_path / "report")[1][0]["label"] == "'=1+1 *x* <b>"
    assert "| =1+1 &#42;x&#42; &#60;b&#62; |" in (tmp_path / "report" / "report.md").read_text()


def test_a_report_takes_what_a_config_may_say_and_names_what_is_damaged(run, tmp_path):
    replace(run / "config.toml", 'label = "ppo/cartpole"', "label = 2024")
    replace(run / "config.toml", "total_steps = 2048", 'total_steps = "4k"')
    assert report(run, tmp_path / "report")[1][0]["label"] == "2024"
    for damage in ['{"status": "finished", "steps": "many"}', "[1]", '{"steps']:
        (run / "summary.json").write_text(damage)
        status, err = report(run, tmp_path / "report")
        assert (status, "summary.json is missing or damaged" in err) == (2, True)

import re
import shlex

import generate
import pytest
from helpers import cli

import jaxrl


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (generate.DOCS / page).read_text(), re.S)


def run_python(page):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(block, names)
    return names


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_python_page_runs():
    names = run_python("python.md")
    assert (names["returns"].shape, names["by_seed"].shape) == ((30,), (2, 5))
    direct = names["policy"].predict(names["obs"][None])
    assert names["outputs"]["value"] == pytest.approx(direct["value"])
    assert names["first_layer"].shape == (4, 64)


@pytest.mark.slow
def test_the_page_on_policies_runs():
    assert run_python("policies.md")["second"].step == 2048


@pytest.mark.slow
def test_the_page_on_extending_runs():
    names = run_python("extending.md")
    assert names["state"].agent.loss_state != 1
    assert names["predicted"]["reward_loss"][-1] > 0
    trainer = jaxrl.make_trainer(jaxrl.load_config("dqn/cartpole", {"agent.name": "blend"}))
    assert "q" in trainer.update.eval_shape(trainer.init.eval_shape(names["state"].key))[1]


@pytest.mark.slow
def test_the_tutorial_runs_in_short(tmp_path):
    lines = "".join(blocks("tutorial.md", "sh")).splitlines()
    for _, *words in (shlex.split(line) for line in lines if line.startswith("jaxrl ")):
        assert cli(*words, *["total_steps=1024"] * (words[0] == "train")).status == 0, words
    assert "narrow" in (tmp_path / "report" / "report.md").read_text()


def test_the_generated_pages_are_up_to_date():
    for path, text in generate.pages().items():
        assert path.read_text("utf-8") == text, "run python docs/generate.py"


def test_every_link_leads_somewhere():
    for page in [generate.DOCS.parent / "README.md", *generate.DOCS.rglob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
            assert anchor in anchors, (page.name, name, anchor)

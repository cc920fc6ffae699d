import re
from pathlib import Path

from helpers import agent_presets

import jaxrl
from jaxrl.config import load_fit_config
from jaxrl.config.files import presets

DOCS = Path(__file__).parents[1] / "docs"


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "python_page"}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S):
        exec(block, names)
    assert names["returns"].shape == (30,)
    trainer = jaxrl.make_trainer(jaxrl.load_config("ppo/cartpole", {"agent.name": "ppo-guess"}))
    assert "extra_loss" in trainer.update.eval_shape(trainer.init.eval_shape(names["key"]))[1]


def test_the_settings_page_names_every_key():
    page = (DOCS / "settings.md").read_text()
    configs = [jaxrl.load_config(preset) for preset in agent_presets()]
    configs += [
        load_fit_config(preset, {"data": "x"}) for preset in presets().keys() - agent_presets()
    ]
    keys = {key for config in configs for key in config.flat()}
    assert not {key for key in keys if f"`{key.rpartition('.')[2]}`" not in page}

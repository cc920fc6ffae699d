"""A report as a page of Markdown."""

import re
from collections.abc import Sequence
from typing import Any

from jaxrl.reports.analysis import STATISTICS, Agent, Analysis, notes_on
from jaxrl.reports.numbers import shown
from jaxrl.reports.references import BASELINES
from jaxrl.reports.results import MOST_EPISODES
from jaxrl.reports.tables import Rows

APART = "Not comparable"
CREDITS = (
    "Rows in italics are other people's, and appear only beside runs with the same rules and "
    "steps. DER, DrQ(eps), SPR and SimPLe are the runs of Agarwal et al. 2021, and BBF those of "
    "Schwarzer et al. 2023. CleanRL, RL Zoo and Dopamine publish their own. The scores of a random "
    "agent and a professional games tester are DeepMind's."
)


def _table(header: Sequence[str], rows: Rows) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in lines)


def _literal(name: str) -> str:
    """A user's text, which Markdown should not read as anything else."""
    return re.sub(r"[\\`*_\[\]<>|~$&#!@:]", lambda match: f"&#{ord(match[0])};", name)


def _name(agent: Agent) -> str:
    return f"*{_literal(agent.name)}*" if agent.published else _literal(agent.name)


def _game_table(analysis: Analysis, game: str) -> str:
    rows: list[Sequence[Any]] = []
    agents = [x for x in analysis.labels + analysis.published if game in x.games]
    for agent, note in zip(agents, notes_on(agents, [game]), strict=True):
        entry = agent.games[game]
        steps, seeds = f"{entry.terms.steps:,}", len(entry.scores)
        runs = [] if agent.published else analysis.groups[agent.name][game]
        if any(run.steps < run.terms.steps for run in runs):
            steps += ", or until the target"
        counted = seeds if runs or seeds > 1 else ""
        rules, score = _literal(entry.terms.rules), shown(entry.mean())
        rows.append((_name(agent), rules, steps, counted, entry.scored_by, score, _literal(note)))
    for player, baseline in zip(("Random", "Human"), BASELINES.get(game, ()), strict=False):
        rows.append((f"*{player}*", "", "", "", "", f"{baseline:,g}", ""))
    return _table(("Label", "Protocol", "Steps", "Seeds", "Scored by", "Score", APART), rows)


def _unmatched(analysis: Analysis) -> list[str]:
    rows = (
        (
            f"*{_literal(name)}*",
            *map(_literal, x.terms[:2]),
            f"{x.terms.steps:,}",
            x.scored_by,
            shown(x.mean()),
        )
        for name, x in analysis.unmatched
    )
    return [
        "## Baselines on other terms",
        "No run has the game, protocol and steps of these rows, so they compare with none.",
        _table(("Label", "Game", "Protocol", "Steps", "Scored by", "Score"), rows),
    ]


def _method(analysis: Analysis) -> str:
    kinds = {entry.scored_by for label in analysis.labels for entry in label.games.values()}
    meanings = {
        "evaluation": "A score by evaluation is the mean of a seed's last evaluation.",
        "training": f"A score by training is the mean of a seed's last {analysis.last} training "
        "episodes, or of all if it has fewer."
        if analysis.last
        else "A score by training is the mean of the episodes that ended in the last tenth of a "
        f"seed's steps: at least one, and at most the last {MOST_EPISODES}.",
    }
    return (
        f"{' '.join(meanings[kind] for kind in sorted(kinds))} Curves show training. Brackets and "
        "bands are 95% intervals from a bootstrap over each game's seeds (Agarwal et al. 2021). "
        "There is none where any game has only one seed, and a few give one that is too narrow."
    )


def _aggregates(analysis: Analysis) -> list[str]:
    names = [*STATISTICS, "Atari-5"]
    rows = (
        (
            _name(agent),
            len(agent.normalized()),
            " and ".join(sorted({entry.scored_by for entry in agent.games.values()})),
            *(shown(results.get(name), 3) for name in names),
            _literal(note),
        )
        for (agent, results), note in zip(
            analysis.aggregates, analysis.aggregate_notes, strict=True
        )
    )
    return [
        "## Human-normalised scores",
        "Random play is 0 and a human tester 1. Labels compare only over the same games, "
        "protocol and steps. The optimality gap is the mean shortfall from 1. Atari-5 estimates "
        "the median of all 57 games from five (Aitchison et al. 2023). A row in italics without "
        "intervals is from each game's published mean, so its interquartile mean and gap differ a "
        "little from its authors', which are over single runs.",
        _table(("Label", "Games", "Scored by", *map(str.capitalize, names), APART), rows),
        "![Aggregate scores](aggregates.png)",
        "![Aggregate learning curves](aggregate-curves.png)",
        "![Performance profiles](profiles.png)",
    ]


def _improvements(analysis: Analysis) -> list[str]:
    rows = (
        (*map(_literal, pair), n, shown(x, 3)) for pair, (n, x) in analysis.improvements.items()
    )
    return [
        "## Probability of improvement",
        "The chance that a run of one label outscores a run of the other, over the games that "
        "both played with the same protocol, steps and kind of score.",
        _table(("Label", "Other", "Games", "Probability"), rows),
    ]


def page(analysis: Analysis) -> str:
    parts = ["# Report", _method(analysis), "![Learning curves](curves.png)"]
    parts += _aggregates(analysis) if analysis.aggregates else []
    parts += _improvements(analysis) if analysis.improvements else []
    parts += ["## Games", CREDITS]
    for game in analysis.games:
        parts += [f"### {_literal(game)}", _game_table(analysis, game)]
    parts += _unmatched(analysis) if analysis.unmatched else []
    return "\n\n".join(parts) + "\n"

"""The text of the page and of `report.md`."""

import re

import made_up
from feedrate.report import markdown
from feedrate.report.page import rendering


def test_a_chart_without_data_names_the_setting_that_would_give_it():
    text = rendering.render(*made_up.results(made_up.trials("tar", "torch", 100, rounds=1)))
    hints = " ".join(re.findall(r'<p class="absent">.*', text))
    settings = ("diagnose=true", "target_rate", "workloads=raw", "sweep=", "world_size=")
    assert all(setting in hints for setting in settings)


def test_markdown_has_the_answers_the_ranking_and_the_failures_and_names_stay_text():
    summary, _, verdict, facts = made_up.diagnosed(made_up.standard("a|b\n<i>"), made_up.NAMES)
    text = markdown.render(summary, verdict, facts)
    assert text.startswith("## Use WebDataset tar") and all(q in text for q in made_up.QUESTIONS)
    assert "| 1 | recordio | feedrate | 2,160 | 2,105–2,216 | 1.44× |" in text
    assert "2.10× (2.00–2.30)" in text and r"wrong: a\|b\\n\<i\>" in text
    assert r"\<script\>alert(1)\</script\>" in text and not re.search(r"(?<!\\)[<$`\[]", text)
    assert "\udcff" not in text

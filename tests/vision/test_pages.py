import json
import re
from pathlib import Path

import pytest

from herbx_vision.pages import Pages, choose_language, korean

ROOT = Path(__file__).parents[2]
OWNERS = sorted(
    (".".join(folder.parent.relative_to(ROOT).parts[1:]), folder.parent)
    for folder in ROOT.glob("*/herbx*/*/templates")
)
MARKED = re.compile(r"""\bN?_\(\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)')""")


def texts_under(folder):
    sources = [path for path in folder.rglob("*") if path.suffix in (".py", ".html")]
    found = {a or b for path in sources for a, b in MARKED.findall(path.read_text())}
    return {text.replace('\\"', '"') for text in found}


@pytest.mark.parametrize(("package", "folder"), OWNERS, ids=[name for name, _ in OWNERS])
def test_every_text_has_its_korean_with_the_same_values(package, folder):
    catalogue, texts = korean(package), texts_under(folder)
    assert texts
    assert sorted(texts - catalogue.keys()) == []
    for english, translated in catalogue.items():
        assert set(re.findall("{.*?}", english)) == set(re.findall("{.*?}", translated)), english


@pytest.mark.parametrize(("package", "folder"), OWNERS, ids=[name for name, _ in OWNERS])
def test_no_korean_outlives_its_text(package, folder):
    held = {text for path in folder.rglob("*.ko.json") for text in json.loads(path.read_bytes())}
    assert sorted(held - texts_under(folder.parent)) == []


def test_values_in_a_text_stay_text():
    pages = Pages("herbx_vision.pages")
    template = pages.environment.from_string('{{ _("<{name}>", name=name) }}')
    assert template.render(_=pages.translator("ko"), name="<b>{x}") == "&lt;&lt;b&gt;{x}&gt;"


def test_a_chosen_language_beats_the_browsers():
    assert choose_language(None, "ko-KR,ko;q=0.9,en;q=0.8") == "ko"
    assert choose_language("en", "ko-KR") == "en"
    assert choose_language(None, None) == "en"

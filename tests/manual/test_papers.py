import re

from herbx_trainer.recipe import recipe_names
from herbx_trainer.study.preset import PRESETS, Preset
from tests.support.manual import PAGES, blocks

PAGE = PAGES["papers"]


def table(first_title):
    """The cells of each row of the table whose first column has this title."""
    rows = PAGE.read_text().partition(f"\n| {first_title} ")[2].partition("\n\n")[0].splitlines()
    assert len(rows) > 2
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows[2:]]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_each_method_lives_where_the_page_says():
    presets = {path.stem for path in PRESETS.iterdir()}
    for method, chosen_by, code in table("Method"):
        known = presets if chosen_by.startswith("Preset") else set(recipe_names())
        assert set(quoted(chosen_by)) <= known, method
        source = (PAGE.parent / re.search(r"\]\((.+?)\)", code)[1]).read_text()
        assert set() < set(quoted(code)) <= set(re.findall(r"def (\w+)", source)), method


def test_the_presets_are_as_listed():
    listed = {quoted(name)[0]: design for name, _, design in table("`--preset`")}
    presets = {path.stem: Preset.load(path.stem, {}) for path in PRESETS.iterdir()}
    assert listed == {name: f"{each.folds} × {each.seeds}" for name, each in presets.items()}


def test_the_preset_file_loads(tmp_path):
    (text,) = blocks("papers", "toml")
    (tmp_path / "plan.toml").write_text(text)
    (tmp_path / "mine.toml").write_text('base = "five-block"')
    recipes = Preset.load(str(tmp_path / "plan.toml"), {}).load_recipes()
    assert [each.name for each in recipes] == ["default", "mine"]

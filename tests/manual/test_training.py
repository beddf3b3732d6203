import re

from PIL import Image

from herbx_trainer.recipe import Recipe, recipe_names
from tests.support.bundles import colour_bundle, tray
from tests.support.manual import PAGES, blocks
from tests.support.pools import put_photo


def test_photos_are_located_and_a_bundle_is_checked(reader):
    for folder in ("photos", "other-site"):
        put_photo(reader.folder / folder / "red/a/tray.png", Image.fromarray(tray(6, 0)))
        put_photo(reader.folder / folder / "green/b/tray.png", Image.fromarray(tray(0, 6)))
    (reader.folder / "jujuba.herbx").write_bytes(colour_bundle().content)
    with reader:
        assert reader.run("locate").count("tray.png") == 2
        assert "Accuracy 100.0%" in reader.run("evaluate")
        assert "Size alone" in reader.run("audit")


def test_the_recipe_loads(tmp_path):
    (text,) = blocks("training", "toml")
    (tmp_path / "mine.toml").write_text(text)
    recipe = Recipe.load(str(tmp_path / "mine.toml"))
    assert (recipe.input.size_px, recipe.loss) == (192, Recipe.load("default").loss)


def test_every_built_in_recipe_is_named():
    pages = PAGES["training"].read_text() + PAGES["papers"].read_text()
    assert set(recipe_names()) <= set(re.findall(r"`([\w-]+)`", pages))

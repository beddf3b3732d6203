from datetime import datetime, timezone

import pytest

from herbx_base.errors import RefusedError
from herbx_base.web.pages import Pages


def shown(template, language, **values):
    return Pages("herbx_base.web").environments[language].from_string(template).render(values)


def test_values_in_a_text_stay_text():
    assert shown('{{ _("<{name}>", name=name) }}', "ko", name="<b>{x}") == "&lt;&lt;b&gt;{x}&gt;"


def test_an_error_is_shown_in_the_readers_language_with_its_values_as_text():
    error = RefusedError("not-utf-8", path="<a>{path}")
    assert shown("{{ error|sentences }}", "en", error=error) == (
        "&lt;a&gt;{path} is not UTF-8 text. Save it as UTF-8."
    )
    assert shown("{{ error }}", "ko", error=error).startswith("&lt;a&gt;{path}: UTF-8 텍스트가")


def test_a_page_never_shows_a_terminals_remedy():
    error = RefusedError("extra-missing", module="torch", extra="cloud")
    assert "pip install" in str(error)
    assert shown("{{ error }}", "en", error=error) == "torch is missing"


@pytest.mark.usefixtures("in_seoul")
def test_a_time_is_local_and_names_its_zone():
    moment = datetime(2027, 1, 1, 23, 30, tzinfo=timezone.utc)
    assert shown("{{ moment|time }}", "en", moment=moment) == "2027-01-02 08:30 KST"

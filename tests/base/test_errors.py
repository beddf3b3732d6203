import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator

from herbx_base.errors import RefusedError, UnavailableError, error_from_json
from herbx_base.phrases import Phrase, phrase, some_of
from herbx_base.translation import language_named, terminal_language
from herbx_base.validation import describe


def test_an_error_crosses_json_and_is_said_in_the_other_sides_language():
    sent = UnavailableError("not-utf-8", path=Path("a.toml")).to_json()
    assert sent == {
        "error": "a.toml is not UTF-8 text: save it as UTF-8",
        "code": "not-utf-8",
        "values": {"path": "a.toml"},
        "retry": True,
    }
    got = error_from_json(json.loads(json.dumps(sent)))
    assert isinstance(got, UnavailableError)
    assert got.phrase.line("ko") == "a.toml: UTF-8 텍스트가 아닙니다: UTF-8로 저장하십시오"


def test_a_later_releases_code_keeps_its_senders_words():
    got = error_from_json({"error": "the {moon} is full", "code": "full-moon", "retry": False})
    assert (type(got), str(got)) == (RefusedError, "the {moon} is full")


def test_an_error_keeps_its_code_when_it_is_said_of_a_file_or_sent_to_another_process():
    error = RefusedError("value-missing")
    about = pickle.loads(pickle.dumps(error.about("b").about(Path("a"))))
    assert (about.code, str(about)) == ("value-missing", "a: b: a value is required")
    assert str(error) == "a value is required"


def test_values_are_always_plain_json():
    said = phrase("listed", items=[np.int64(3), np.float32("nan"), Path("\udcff"), OSError("x")])
    assert json.dumps(said.values, allow_nan=False, ensure_ascii=False).encode()
    assert said.values["items"] == [3, None, "\\udcff", "x"]


@pytest.mark.parametrize("values", [{}, {"items": {"time": "never"}}, {"items": 1, "more": "x"}])
def test_values_that_do_not_fit_never_raise(values):
    assert str(Phrase("listed-in-part", values)) == "listed-in-part"


def test_a_long_list_names_its_first_few():
    assert str(some_of("abc", most=3)) == "a, b, c"
    assert some_of("abcde", most=3).line("ko") == "a, b, c 외 2건"


def test_a_validation_error_names_each_place_and_never_the_value():
    class Form(BaseModel):
        sacks: int = Field(ge=1)
        secret: str

        @field_validator("secret")
        @classmethod
        def refuse(cls, text):
            raise ValueError(phrase("text-too-short", count=9))

    with pytest.raises(ValidationError) as caught:
        Form(sacks=0, secret="hunter2")
    said = describe(caught.value.errors())
    assert str(said) == "sacks: must be at least 1; secret: must have at least 9 characters"
    assert said.line("ko") == "sacks: 1 이상이어야 합니다; secret: 9자 이상이어야 합니다"


@pytest.mark.parametrize("name", ["ko", "ko-KR,ko;q=0.9,en;q=0.8", "ko_KR.UTF-8", "KO;q=1"])
def test_korean_is_known_by_any_of_its_names(name):
    assert language_named(name) == "ko"


@pytest.mark.parametrize("name", [None, "", "C", "kok-IN", "en-US,ko;q=0.5"])
def test_everyone_else_reads_english(name):
    assert language_named(name) == "en"


def test_a_terminal_follows_its_locale_unless_told_otherwise(monkeypatch):
    monkeypatch.setenv("LANGUAGE", "ko")
    assert terminal_language() == "en"
    monkeypatch.delenv("HERBX_LANGUAGE")
    assert terminal_language() == "ko"

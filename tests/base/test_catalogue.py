"""Every code and page text has its words in both languages, and they fit their values."""

import re
from string import Formatter

import pytest

from scripts.catalogue import files, uses

ENGLISH, KOREAN = files.read("en"), files.read("ko")
SHELL = re.compile(r"\bherbx [a-z]|\b(pip|sudo|apt|systemctl|curl|mlflow) [a-z-]|(?<!\w)--[a-z]|`")


def fields(text):
    parsed = (field for form in files.forms(text) for _, field, _, _ in Formatter().parse(form))
    return {field for field in parsed if field is not None}


def entries_of(code):
    return {key: text for key, text in ENGLISH.items() if files.forms(key[1])[0] == code}


@pytest.fixture(scope="module")
def page_texts():
    return uses.page_texts()


def test_every_error_and_phrase_has_a_literal_code():
    assert len(uses.code_uses()) > 300
    plain = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
    assert [use.where for use in uses.code_uses() if not plain.fullmatch(use.code or "")] == []


def test_every_code_has_its_english_and_is_given_the_values_that_it_names():
    faults = []
    for use in uses.code_uses():
        entries = entries_of(use.code)
        named = set().union(*map(fields, entries.values()))
        if any(isinstance(key, tuple) for _, key in entries):
            named.add("count")
        if "sentence" not in {part for (part, _), text in entries.items() if text}:
            faults.append(f"{use.where}: {use.code} has no sentence")
        elif missing := named - use.values:
            faults.append(f"{use.where}: {use.code} is not given {missing}")
    assert faults == []


def test_a_code_always_has_the_same_values():
    first = {}
    unlike = [u for u in uses.code_uses() if first.setdefault(u.code, u.values) != u.values]
    assert [(use.where, use.code) for use in unlike] == []


def test_every_code_and_page_text_has_its_korean_with_the_same_values(page_texts):
    assert len(page_texts) > 300
    faults = []
    for key, english in [*ENGLISH.items(), *(((None, text), text) for text in page_texts)]:
        korean = "".join(files.forms(KOREAN.get(key, "")))
        has_words = re.search("[a-z]{3}", re.sub("{.*?}", "", "".join(files.forms(english))))
        if not korean or (has_words and not re.search("[가-힣]", korean)):
            faults.append(f"{key} has no Korean")
        elif fields(korean) - {"count"} != fields(english) - {"count"}:
            faults.append(f"{key} names other values in Korean")
    assert faults == []


def test_no_entry_outlives_its_use(page_texts):
    codes = {use.code for use in uses.code_uses()}
    assert {files.forms(key)[0] for _, key in ENGLISH} - codes == set()
    assert KOREAN.keys() - ENGLISH.keys() - {(None, text) for text in page_texts} == set()


def test_only_a_terminals_remedy_names_a_command(page_texts):
    on_pages = [
        (key, form)
        for entries in (ENGLISH, KOREAN)
        for (part, key), text in entries.items()
        if part != "terminal"
        for form in files.forms(text)
    ]
    on_pages += [(text, form) for text in page_texts for form in files.forms(text)]
    assert [(key, form) for key, form in on_pages if SHELL.search(form)] == []

"""Add an empty entry for each new text and code, and drop the entries that nothing uses."""

from herbx_base.translation import LOCALE, Language
from scripts.catalogue import files, uses


def main() -> None:
    codes = {use.code for use in uses.code_uses() if use.code}
    english = {
        key: text for key, text in files.read("en").items() if files.forms(key[1])[0] in codes
    }
    for code in codes - {files.forms(key)[0] for _, key in english}:
        english["sentence", code] = ""
    wanted = [*english, *((None, text) for text in uses.page_texts())]
    held = files.read("ko")
    korean = {key: held.get(key, "" if isinstance(key[1], str) else ("",)) for key in wanted}
    languages: dict[Language, files.Entries] = {"en": english, "ko": korean}
    for language, entries in languages.items():
        (LOCALE / f"{language}.po").write_bytes(files.written(language, entries, english))
        empty = sum(not all(files.forms(text)) for text in entries.values())
        print(f"{language}.po: {len(entries)} entries, of which {empty} need their words")


if __name__ == "__main__":
    main()

import json

from herbx.terminal.streams import print_table, progress_bars, stdout
from herbx_base.phrases import phrase


def test_progress_is_lines_for_a_script_and_data_for_the_console(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("HERBX_PROGRESS", "1")
    for file in (None, tmp_path / "progress"):
        with progress_bars(file) as report:
            for done in (1, 2):
                report(phrase("stage-reading"), done, 2)
    assert capsys.readouterr().err.splitlines() == ["Reading photos: 1/2", "Reading photos: 2/2"]
    stage = {"code": "stage-reading", "values": {}}
    assert json.loads(file.read_bytes()) == {"stage": stage, "done": 2, "total": 2}


def test_users_text_cannot_drive_the_terminal(capsys):
    text = "[bold]산조인 :smile: \x1b[2J\x9b\r\u202e"
    stdout.print(text)
    print_table([text], [[text]])
    lines = capsys.readouterr().out.splitlines()
    assert [line.strip() for line in lines] == [
        "[bold]산조인 :smile: \ufffd[2J\ufffd\ufffd\ufffd"
    ] * 3


def test_a_table_is_aligned_and_cuts_nothing(capsys):
    print_table(
        ("site", "serving", "id"), [("부산", "a v1\nb v2", "f" * 200), ("Incheon", None, 7)]
    )
    assert capsys.readouterr().out.splitlines() == [
        "site     serving  id",
        f"부산     a v1     {'f' * 200}",
        "         b v2",
        "Incheon           7",
    ]

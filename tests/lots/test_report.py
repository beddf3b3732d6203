import csv
import io
import json
from dataclasses import replace

import pytest

from herbx_lots.photo_lot import PhotoLot
from herbx_protocol.lots import LotDetails
from herbx_vision.model.inference import Model
from tests.support.bundles import colour_bundle, tray


@pytest.mark.parametrize("recalled", [False, True])
def test_every_form_says_whether_the_model_was_recalled(tmp_path, recalled):
    model, frame = Model.load(colour_bundle(), tmp_path), tray(3, 1)
    names = dict.fromkeys(("reference", "supplier", "claim", "inspector"), "red")
    lot = PhotoLot(LotDetails(**names, sacks=1, limit=0.02), model)
    lot.add("tray.jpg", frame, model.inspect(frame))
    report = replace(lot.report(), recalled=recalled)

    assert (b"Recalled model" in report.render("html")) == recalled
    assert json.loads(report.render("json"))["model_recalled"] == recalled
    rows = csv.DictReader(io.StringIO(report.render("csv").decode("utf-8-sig")))
    assert [row["model_recalled"] for row in rows] == [str(recalled)] * 4

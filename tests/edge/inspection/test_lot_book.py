import csv
import io
import json
import random
import re
import sqlite3
import unicodedata
import uuid
from contextlib import closing
from datetime import datetime, timezone

import pytest

from herbx_base.errors import NewerFormatError, RefusedError
from herbx_edge.inspection.lot_book import LotBook, fingerprint_of
from herbx_edge.inspection.lot_store import NotFoundError
from herbx_edge.uplink.outbox import Outbox
from herbx_lots.report.evidence import Evidence, tray_picture
from herbx_lots.tally import judged
from herbx_protocol import packets
from herbx_protocol.lots import LotDetails, Review, SeedRef
from herbx_protocol.trays import ModelRef, TrayRecord
from herbx_vision.model.inference import Model
from herbx_vision.photo.cutouts import encode_cutout
from tests.support.bundles import colour_bundle, tray


class KilledError(BaseException):
    pass


class WatchedOutbox(Outbox):
    """The real outbox, which notes what it took and can die just before or after taking it."""

    def __init__(self, folder):
        super().__init__(folder)
        self.taken, self.die_at = [], None

    def put_tray(self, record, crops, frame):
        self._step("tray", super().put_tray, record, crops, frame)

    def put_lot(self, record):
        self._step("lot", super().put_lot, record)

    def _step(self, kind, put, record, *parts):
        if self.die_at == f"before {kind}":
            raise KilledError
        put(record, *parts)
        self.taken.append(record)
        if self.die_at == f"after {kind}":
            raise KilledError


class Bench:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.outbox = WatchedOutbox(folder / "outbox")
        self.book = LotBook(folder / "lots", self.outbox)

    def restart(self):
        self.book.store.close()
        self.outbox.die_at = None
        self.book = LotBook(self.folder / "lots", self.outbox)

    def open(self, **changes):
        details = {"reference": "L-1", "supplier": "Acme", "claim": "red", "inspector": "Kim"}
        details = LotDetails(**details | {"sacks": 1, "limit": 0.2} | changes)
        return self.book.open(details, [(ref(self.model), self.model.manifest)])

    def add(self, lot, frame, model=None, **changes):
        model = model or self.model
        seen = model.inspect(frame)
        fields = {"id": uuid.uuid4().hex, "sequence": 0, "lot": lot.id, "latency_ms": 1}
        fields["sack"] = 1 if lot.sacks == 1 else None
        record = TrayRecord(
            captured_at=datetime.now(timezone.utc),
            model=ref(model),
            backend=model.backend,
            width=seen.width,
            height=seen.height,
            specimens=seen.predictions,
            **fields | changes,
        )
        crops = [encode_cutout(cutout) for cutout in seen.cutouts]
        evidence = Evidence(record, tray_picture(frame, len(crops)), crops, seen.heatmaps)
        return self.book.add_tray(evidence, fingerprint_of(seen), None)

    def amend(self, lot, seeds, finding, reason="under a lens"):
        review = Review(seeds=seeds, finding=finding, inspector="Lee", reason=reason)
        return self.book.amend(lot.id, review)


def ref(model):
    return ModelRef(name=model.manifest.name, sha256=model.sha256, version=1, synthetic=True)


@pytest.fixture
def load(tmp_path):
    return lambda **options: Model.load(colour_bundle(**options), tmp_path, "onnxruntime-cpu", 1)


@pytest.fixture
def bench(tmp_path, load):
    bench = Bench(tmp_path, load())
    yield bench
    bench.book.store.close()
    bench.outbox.close()


def test_a_lot_passes_only_once_its_sacks_are_sampled_and_survives_a_restart(bench):
    lot = bench.add(bench.open(sacks=2), tray(60, 0), sack=1)
    assert lot.decision.high < lot.limit
    assert (lot.decision.outcome, lot.decision.more_sacks) == ("more", 1)
    thin = bench.add(lot, tray(12, 0, 1), sack=2).decision
    assert (thin.outcome, thin.thin_sacks) == ("more", (2,))
    bench.restart()
    lot = bench.add(lot, tray(10, 0, 2), sack=2)
    assert (lot.decision.outcome, lot.decision.tally.seeds) == ("pass", 82)
    assert bench.outbox.taken[-1] == lot == bench.book.store.lot(lot.id)


def test_the_claim_picks_the_model_however_it_is_typed(bench, load):
    bench.model = load(name="산조인 v")
    assert bench.open(claim=unicodedata.normalize("NFD", " 산조인  V")).model.name == "산조인 v"
    assert bench.open(reference="L-2", claim="RED").model.name == "산조인 v"
    with pytest.raises(RefusedError, match="no installed model covers the claim 'green'"):
        bench.open(reference="L-3", claim="green")
    with pytest.raises(RefusedError, match="already open"):
        bench.open(reference="l-2")
    with pytest.raises(NotFoundError):
        bench.book.store.lot("0" * 32)


def test_a_refused_tray_changes_nothing(bench, load):
    lot = bench.add(bench.open(sacks=3), tray(12, 0), sack=1)
    queued = bench.outbox.unsent()
    for cause, frame, options in [
        ("tray 1 again", tray(12, 0)[::-1, ::-1].copy(), {"sack": 2}),
        ("which sack", tray(12, 0, 1), {}),
        ("which sack", tray(12, 0, 1), {"sack": 4}),
        ("no seed", tray(0, 0), {"sack": 1}),
        ("judged by model", tray(12, 0, 1), {"sack": 1, "model": load(seed=1)}),
    ]:
        with pytest.raises(RefusedError, match=cause):
            bench.add(lot, frame, **options)
    assert bench.add(lot, tray(12, 0), sack=1, id=lot.trays[0].id) == lot
    assert (bench.book.store.lot(lot.id), bench.outbox.unsent()) == (lot, queued)


def test_a_review_keeps_the_verdict_and_gives_the_result_both_ways(bench):
    lot = bench.add(bench.open(), tray(30, 5, yellows=1, blues=1))
    pending = bench.book.store.pending(lot.id)
    assert (lot.decision.outcome, len(pending)) == ("review", 7)
    assert (lot.decision.tally.referred, lot.decision.tally.unfamiliar) == (1, 1)
    bench.amend(lot, pending, "authentic")
    lot = bench.amend(lot, pending[:1], "not-a-seed")
    assert (lot.decision.outcome, lot.unaided.outcome) == ("pass", "review")
    assert (lot.decision.tally.seeds, lot.unaided.tally.seeds) == (36, 37)
    assert [each.original for each in lot.amendments[:7]].count("counterfeit") == 5
    assert bench.book.store.pending(lot.id) == []
    with pytest.raises(RefusedError, match=r"no seed 1\.38"):
        bench.amend(lot, [pending[0], SeedRef(tray=1, seed=38)], "counterfeit")
    assert bench.book.store.lot(lot.id) == lot


def test_a_closed_lot_changes_only_by_amendment(bench):
    lot = bench.add(bench.open(), tray(30, 4))
    assert bench.book.store.models_in_use() == {bench.model.sha256}
    assert bench.book.close(lot.id, "Kim").decision.outcome == "inconclusive"
    assert bench.book.store.models_in_use() == set()
    with pytest.raises(RefusedError, match="closed"):
        bench.add(lot, tray(12, 0, 1))
    assert (
        bench.amend(lot, bench.book.store.pending(lot.id), "authentic").decision.outcome == "pass"
    )


@pytest.mark.parametrize("moment", ["before tray", "after tray", "before lot", "after lot"])
def test_whatever_is_counted_is_queued_after_a_kill(bench, moment):
    lot = bench.open()
    bench.outbox.die_at = moment
    with pytest.raises(KilledError):
        bench.add(lot, tray(12, 0))
    bench.restart()
    lot = bench.book.store.lot(lot.id)
    assert len(lot.trays) == moment.endswith("lot")
    assert lot in bench.outbox.taken
    assert {each.id for each in lot.trays} <= {each.id for each in bench.outbox.taken}


def test_a_recalled_models_lot_is_judged_again(bench, load):
    good, bench.model = bench.model, load(swapped=True)
    lot = bench.add(bench.open(), tray(0, 40))
    assert lot.decision.outcome == "pass"
    lot = bench.book.rejudge(lot.id, good, ref(good))
    assert (lot.decision.outcome, lot.earlier_models) == ("fail", (ref(bench.model),))
    assert bench.book.store.models_in_use() == {good.sha256}
    assert bench.book.rejudge(lot.id, good, ref(good)) == lot


def test_a_station_check_replaces_the_bundles_rates(bench):
    def check(truth, frame):
        return bench.book.add_check_tray(ref(bench.model), truth, bench.model.inspect(frame))

    lot = bench.add(bench.open(), tray(30, 0))
    assert not check("authentic", tray(80, 0, 1)).done
    with pytest.raises(RefusedError, match="already in the check"):
        check("counterfeit", tray(80, 0, 1))
    assert bench.book.store.lot(lot.id).decision.outcome == "pass"
    assert b"Not done" in bench.book.report(lot.id, "shed").render("html")
    assert check("counterfeit", tray(60, 20, 2)).done  # This camera misses three in four.
    lot = bench.book.store.lot(lot.id)
    assert (lot.rates.of_counterfeit.authentic, lot.decision.outcome) == (60, "more")
    assert b"<b>Done" in bench.book.report(lot.id, "shed").render("html")
    assert bench.open(reference="L-2").check == lot.check
    bench.book.forget_checks(ref(bench.model))
    assert bench.open(reference="L-3").check is None

    [empty] = bench.book.store.search("L-2")
    assert bench.add(empty, tray(5, 0)).check is None
    check("authentic", tray(80, 0, 3))
    mended = check("counterfeit", tray(0, 80, 4))
    assert bench.book.store.lot(empty.id).check == mended
    assert bench.book.store.lot(lot.id) == lot  # The mended camera's rates would pass its trays.
    with pytest.raises(RefusedError, match="check that has since ended"):
        bench.add(lot, tray(30, 0, 5))


def test_search_puts_an_exact_reference_first(bench):
    for reference in ("7", "17", "70%"):
        bench.open(reference=reference)
    assert [lot.reference for lot in bench.book.store.search("7")] == ["7", "70%", "17"]
    assert [lot.reference for lot in bench.book.store.search("%")] == ["70%"]
    assert [lot.reference for lot in bench.book.store.search()] == ["70%", "17", "7"]


def test_reports_hold_the_evidence_and_keep_text_as_text(bench):
    markup, formula = '<script>"동의보감"</script>', "=1+1;=2"
    lot = bench.open(reference=markup, supplier=formula)
    for form in ("html", "json", "csv"):
        assert "동의보감" in bench.book.report(lot.id, "shed").render(form).decode()
    bench.add(lot, tray(10, 2, yellows=1), mm_per_px=0.1)
    lot = bench.amend(lot, bench.book.store.pending(lot.id)[:1], "counterfeit", reason="@" + markup)
    report = bench.book.report(lot.id, markup)

    page = report.render("html").decode()
    assert "<script" not in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count('alt="Heatmap of seed') == 3
    assert all(fact in page for fact in (lot.model.sha256, "Synthetic model", "Model alone", "Lee"))

    rows = list(csv.DictReader(io.StringIO(report.render("csv").decode("utf-8-sig"))))
    assert {(row["lot"], row["supplier"]) for row in rows} == {(markup, "'" + formula)}
    assert [row["amended_because"] for row in rows if row["finding"]] == ["'@" + markup]
    assert all(4.5 < float(row["length_mm"]) < 6.2 for row in rows)
    assert page.count(" mm</span>") == 3
    assert len(rows) == len(json.loads(report.render("json"))["trays"][0]["specimens"]) == 13


def test_search_takes_no_number_for_a_piece_of_an_id(bench):
    lot = bench.open(reference="X")
    assert bench.book.store.search(lot.id[:7]) == bench.book.store.search(lot.id[9:20]) == []
    assert bench.book.store.search(lot.id[:8]) == bench.book.store.named(lot.id.upper()) == [lot]


def test_the_stored_counts_give_what_the_records_would(bench, load):
    rng, lot = random.Random(0), bench.open(sacks=3)
    for step in range(6):
        frame = tray(rng.randint(4, 12), 2, step, yellows=1, blues=1)
        lot = bench.add(lot, frame, sack=rng.randint(1, 3))
        seeds = [SeedRef(tray=rng.randint(1, step + 1), seed=rng.randint(1, 8)) for _ in range(3)]
        lot = bench.amend(lot, seeds, rng.choice(["authentic", "counterfeit", "not-a-seed"]))
        if step == 3:
            bench.model = load(swapped=True)
            lot = bench.book.rejudge(lot.id, bench.model, ref(bench.model))
        report = bench.book.report(lot.id, "shed")
        whole = judged(lot, [each.record for each in report.trays])
        assert (lot.decision, lot.unaided) == (whole.decision, whole.unaided)
        assert bench.book.store.pending(lot.id) == [s.ref for s in report.seeds if s.pending]


def test_a_lot_never_outgrows_its_packet_and_can_still_be_closed(bench, monkeypatch):
    monkeypatch.setattr(packets, "MAX_PACKET_BYTES", 8000)
    lot = bench.add(bench.open(), tray(3, 0))
    rng, seeds = random.Random(0), [SeedRef(tray=1, seed=1)]
    amended = (bench.amend(lot, seeds, "authentic", rng.randbytes(100).hex()) for _ in range(100))
    with pytest.raises(RefusedError, match="no room for more"):
        list(amended)
    assert bench.book.close(lot.id, "Kim").closed_at
    assert bench.outbox.backlog().set_aside == 0


def test_a_newer_store_is_refused_untouched(tmp_path, bench):
    with closing(sqlite3.connect(path := tmp_path / "lots.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    content = path.read_bytes()
    with pytest.raises(NewerFormatError, match="upgrade Herb-X"):
        LotBook(tmp_path, bench.outbox)
    assert (path.read_bytes(), list(tmp_path.glob("lots.*"))) == (content, [path])

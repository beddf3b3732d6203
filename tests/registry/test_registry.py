import itertools
import json
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import delete, make_url, update

from herbx_base.errors import RefusedError
from herbx_protocol.plan import bundle_target
from herbx_registry.registry import Registry
from herbx_registry.rollout.steps import Track
from herbx_registry.versions.gates import Gate
from herbx_store.schema.base import now
from herbx_store.schema.releases import ledger, release_files
from herbx_store.store import Store
from tests.support.bundles import colour_bundle
from tests.support.cloud import PASSPHRASE
from tests.support.releases import add_version, approved
from tests.support.services import new_database

V1, V2 = colour_bundle(seed=1), colour_bundle(seed=2)


@pytest.fixture
def registry(tmp_path):
    store = Store.in_folder(tmp_path)
    yield Registry(store, tmp_path)
    store.close()


def edit(registry, statement):
    with registry.store.write() as connection:
        connection.execute(statement)


def test_mlflow_records_a_version_and_only_mirrors_its_approval(registry, tmp_path, monkeypatch):
    from herbx_registry.versions.mlflow_names import mlflow_name
    from herbx_registry.versions.tracking import local_uri, mlflow

    bundle = colour_bundle("산조인 / lot: A")
    metrics = {"accuracy": 0.98, "recall (산조인)": 0.5, "missed": float("nan")}
    arguments = (bundle.content, bundle.manifest, bundle.graph, {"seed": 3}, metrics)
    version = registry.register(*arguments, {"confusion.png": b"png"})
    assert registry.register(*arguments, {}) == version
    assert (version.number, version.state) == (1, "registered")

    client = mlflow.MlflowClient(*[local_uri(tmp_path / "mlflow")] * 2)
    name, run = mlflow_name(version.name), client.get_run(version.run_id)
    assert (run.data.params, run.data.metrics["accuracy"]) == ({"seed": "3"}, 0.98)
    assert run.data.tags["herbx.data_sha256"] == bundle.manifest.lineage.snapshot
    client.download_artifacts(version.run_id, "", str(tmp_path))
    assert (tmp_path / "plots" / "confusion.png").read_bytes() == b"png"
    assert (tmp_path / "bundle.herbx").read_bytes() == bundle.content
    model = mlflow.pyfunc.load_model(client.get_model_version(name, "1").source)
    logits = model.predict(bundle.self_test.inputs)["logits"]
    np.testing.assert_allclose(logits, bundle.self_test.outputs.logits, rtol=1e-4)

    client.set_registered_model_alias(name, "stable", "1")
    assert registry.published().repository.targets.targets == {}
    registry.approve(version, [], "operator", PASSPHRASE)
    registry.mirror()
    assert client.get_registered_model(name).aliases == {"approved": 1}
    assert client.get_model_version(name, "1").tags["herbx.state"] == "approved"
    with monkeypatch.context() as patch:  # With no change since, MLflow is not even imported.
        patch.setitem(sys.modules, "herbx_registry.versions.tracking", None)
        registry.mirror()

    client.delete_registered_model(name)
    client.delete_experiment(run.info.experiment_id)
    moved = tmp_path / "moved"
    for folder in ("mlflow", "keys"):
        shutil.copytree(tmp_path / folder, moved / folder)
    registry, bundle = Registry(registry.store, moved), colour_bundle(version.name, seed=2)
    second = registry.register(bundle.content, bundle.manifest, bundle.graph, {}, {}, {})
    assert second.number == 2
    assert list(moved.glob(f"mlflow/artifacts/{second.run_id}/*/bundle.herbx"))
    registry.approve(second, [], "operator", PASSPHRASE)
    registry.mirror()
    client = mlflow.MlflowClient(*[local_uri(moved / "mlflow")] * 2)
    assert client.get_registered_model(name).aliases == {"approved": 2}
    registry.recall([second.sha256], "operator", "a drill", PASSPHRASE)
    registry.mirror()
    assert client.get_registered_model(name).aliases == {}


def test_mlflows_first_use_survives_being_cut_off_and_a_store_that_migrates_beside_it(
    tmp_path, monkeypatch
):
    from alembic import op

    from herbx_registry.versions.tracking import open_tracker

    def use_mlflow():
        with open_tracker(tmp_path / "mlflow", None) as tracker:
            return tracker._experiment("jujuba")

    with monkeypatch.context() as patch:
        patch.setattr(op, "create_table", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            use_mlflow()
    with ThreadPoolExecutor(1) as beside:
        used = beside.submit(use_mlflow)
        for number in itertools.count():
            Store.in_folder(tmp_path / str(number)).close()
            if used.done():
                break
    assert used.result() == "1"


def test_mlflow_outage_holds_up_no_approval_and_shows_no_password(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        registry = Registry(Store.in_folder(tmp_path), tmp_path, uri)
        assert approved(registry, V1).state == "approved"
        registry.mirror()
    assert "aliases are out of date" in caplog.text
    assert "hunter2" not in caplog.text


def test_failed_gate_blocks_approval_unless_overridden_with_a_reason(registry):
    version, gates = add_version(registry, V1), [Gate(name="referred", candidate="", fault="40%")]
    for no_reason in ("", " "):
        with pytest.raises(RefusedError, match=r"blocked.*referred: 40%"):
            registry.approve(version, gates, "Operator", PASSPHRASE, no_reason)
    assert registry.version("red").state == "registered"
    registry.approve(version, gates, "Operator", PASSPHRASE, "a pilot")
    [entry] = registry.ledger()
    assert (entry.actor, entry.action, entry.reason) == (
        "Operator",
        "approve despite gates",
        "a pilot",
    )
    assert entry.details["gates"][0]["fault"] == "40%"


def test_no_key_exists_before_a_passphrase_and_only_the_online_one_is_in_clear(registry, tmp_path):
    version = add_version(registry, V2)
    for weak in ("", "short", " " * 12):
        with pytest.raises(RefusedError, match="at least 12 characters"):
            registry.approve(version, [], "operator", weak)
    with pytest.raises(RefusedError, match="herbx cloud init"):
        registry.root_bytes()
    assert (registry.ledger(), registry.expiry_warning()) == ([], None)
    assert not list(tmp_path.rglob("*.pem"))
    approved(registry, V1)
    keys = {path.name.split("-")[0]: path for path in tmp_path.rglob("*.pem")}
    assert {role for role, path in keys.items() if "ENCRYPTED" in path.read_text()} == {
        "root",
        "approval",
    }
    assert {path.stat().st_mode & 0o777 for path in keys.values()} == {0o600}
    with pytest.raises(RefusedError, match="wrong passphrase"):
        registry.approve(version, [], "operator", "a guess")
    with pytest.raises(RefusedError, match="wrong passphrase"):
        registry.rotate("online", "operator", PASSPHRASE, "a guess")
    assert (len(registry.ledger()), len(list(tmp_path.rglob("*.pem")))) == (1, 3)

    keys["root"].unlink()
    registry.approve(version, [], "operator", PASSPHRASE)
    with pytest.raises(RefusedError, match="needs the root key"):
        registry.rotate("online", "operator", PASSPHRASE, PASSPHRASE)


def test_no_plan_is_signed_for_an_unapproved_version(registry):
    add_version(registry, V1)
    registry.make_keys(PASSPHRASE)
    with pytest.raises(RefusedError, match="not approved"), registry.changing() as change:
        change.tracks["red"] = Track(name="red", stable=V1.sha256)
    assert registry.published().plan.models == ()


def test_recalled_version_cannot_be_approved_again(registry):
    version = approved(registry, V1)
    registry.attach_engine(version, "orin", b"engine", "operator", PASSPHRASE)
    registry.recall([V1.sha256], "operator", "misses roasted fakes", PASSPHRASE)
    assert registry.published().repository.targets.targets == {}
    with pytest.raises(RefusedError, match="recalled"):
        registry.approve(version, [], "operator", PASSPHRASE)


def test_what_was_changed_in_storage_gains_no_signature(registry):
    first, second = approved(registry, V1), add_version(registry, V2)
    registry.store.objects.put(bundle_target(V2.sha256), V1.content)
    with pytest.raises(RefusedError, match="damaged"):
        registry.approve(second, [], "operator", PASSPHRASE)

    targets = json.loads(registry.file("targets.json"))
    listed = targets["signed"]["targets"]
    listed[bundle_target(V2.sha256)] = listed[bundle_target(V1.sha256)]
    content = json.dumps(targets).encode()
    edit(registry, update(release_files).filter_by(name="targets.json").values(content=content))
    with pytest.raises(RefusedError, match="changed after it was signed"):
        registry.approve(first, [], "operator", PASSPHRASE)

    content = json.dumps({"red": {"name": "red", "stable": V1.sha256}}).encode()
    edit(registry, update(release_files).filter_by(name="tracks").values(content=content))
    with pytest.raises(RefusedError, match="differ from the signed plan"), registry.changing():
        pass


@pytest.mark.parametrize(
    ("statement", "sign"),
    [
        (update(ledger).filter_by(sequence=2).values(entry=ledger.c.entry + " "), "entry 2 is not"),
        (update(ledger).filter_by(sequence=2).values(signature="no"), "entry 2 is not"),
        (delete(ledger).filter_by(sequence=1), "before 2 is missing"),
        (update(ledger).filter_by(sequence=2).values(sequence=9), "before 3 is missing"),
        (delete(ledger).filter_by(sequence=3), "after 2 are missing"),
    ],
)
def test_ledger_shows_tampering(registry, statement, sign):
    registry.make_keys(PASSPHRASE)
    for _ in range(3):
        with registry.changing() as change:
            change.record("operator", "pause")
    assert len(registry.ledger()) == 3
    edit(registry, statement)
    with pytest.raises(RefusedError, match=f"tampered with: .*{sign}"):
        registry.ledger()


def test_ledger_rewritten_whole_under_other_keys_is_refused(registry, tmp_path):
    other = Registry(Store.in_folder(tmp_path / "other"), tmp_path / "other")
    for each in (registry, other):
        each.make_keys(PASSPHRASE)
    for name, content in other.published().stored.items():
        edit(registry, update(release_files).filter_by(name=name).values(content=content))
    with pytest.raises(RefusedError, match="online key"):
        registry.ledger()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_ledger_stays_whole_across_concurrent_writers_and_a_new_online_key(tmp_path, database):
    store = Store.in_folder(tmp_path)
    if database == "postgresql":
        store = Store(make_url(new_database()), store.objects)

    def write(number):
        registry = Registry(store, tmp_path)
        registry.make_keys(PASSPHRASE)
        with registry.changing() as change:
            change.record("operator", "pause", str(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    registry = Registry(store, tmp_path)
    registry.rotate("online", "operator", PASSPHRASE, PASSPHRASE)
    assert approved(registry, V1).state == "approved"
    assert [each.sequence for each in registry.ledger()] == list(range(1, 11))
    store.close()


def test_approvals_warn_before_they_expire_until_renewed(registry):
    registry.make_keys(PASSPHRASE)
    assert registry.expiry_warning() is None
    registry.clock = lambda: now() + timedelta(days=700)
    assert "herbx model renew" in str(registry.expiry_warning())
    registry.renew("operator", PASSPHRASE)
    assert registry.expiry_warning() is None

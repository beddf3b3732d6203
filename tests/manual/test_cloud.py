import shutil

from herbx_base.errors import UnavailableError
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import list_devices, stored_counts
from herbx_cloud.release import rollouts
from herbx_edge.client import AgentClient
from herbx_registry.rollout.health import Limits
from tests.support.agents import agent_process, drain, jpeg
from tests.support.bundles import colour_bundle, tray
from tests.support.cloud import enrol
from tests.support.manual import commands
from tests.support.needs import program
from tests.support.releases import PASSPHRASE, approved
from tests.support.services import free_ports, wait_for


def serving(client):
    models = client.request("GET", "/status").json()["releases"]["serving"]
    return [each["model"]["sha256"] for each in models]


def stop(process):
    process.terminate()
    process.wait()


def test_a_second_station_serves_the_approved_model_within_five_commands(
    reader, herbx_home, tmp_path, monkeypatch
):
    """Both pages, top to bottom. Only the ports and the address differ from a real fleet's."""
    program("mosquitto")
    ports = zip(["PORT", "BROKER__PORT", "BROKER__SERVICE_PORT"], free_ports(3), strict=True)
    for name, value in [*ports, ("CONSOLE__PORT", 0), ("LISTEN", "127.0.0.1")]:
        monkeypatch.setenv(f"HERBX_CLOUD_{name}", str(value))
    reader.environment |= {"HERBX_AGENT_API__PORT": 0, "HERBX_PASSWORD": "a long password"}
    reader.environment |= {"HERBX_APPROVAL_PASSPHRASE": PASSPHRASE}
    reader.fill("cloud.example", "localhost")
    reader.fill(".venv/bin/herbx", "herbx")
    reader.fill("/mnt/backups", "backups")
    reader.fill("/media/stick", "stick")
    (tmp_path / "stick").mkdir()
    first_home, second_home, bundle = tmp_path / "first", tmp_path / "second", colour_bundle()

    def move_to(home):
        reader.environment["HERBX_HOME"] = home

    with reader:
        up = reader.start("cloud up")
        assert "mosquitto broker" in up.stdout.readline()
        cloud = Cloud.open(herbx_home)
        rollouts.start(cloud, approved(cloud.registry, bundle), [], Limits(), "operator")
        first = enrol(cloud, first_home / "agent/identity", "Busan")
        with agent_process(first_home) as (_, first_client):
            wait_for(lambda: serving(first_client) == [bundle.sha256])

            typed_before = len(reader.typed)
            reader.fill("TOKEN", reader.run("device token").strip())
            move_to(second_home)
            reader.start("agent run")
            second = wait_for(lambda: AgentClient(second_home), ignoring=UnavailableError)
            wait_for(lambda: serving(second))
            installing = commands("run-a-fleet", "sh elsewhere")
            assert len(installing + reader.typed[typed_before:]) <= 5
            assert serving(second) == serving(first_client) == [bundle.sha256]
            judged = second.request("POST", "/trays", content=jpeg(tray(2, 1))).json()["tray"]
            assert judged["model"]["sha256"] == bundle.sha256
            drain(second)
            wait_for(lambda: [each.online for each in list_devices(cloud.store)] == [True, True])

        move_to(herbx_home)
        assert {"Busan", "Incheon"} <= set(reader.run("device list").split())
        assert "damaged packs 0" in " ".join(reader.run("cloud status").split())
        assert judged["id"][:8] in reader.run("cloud trays")
        reader.run("cloud backup")
        reader.run("set-aside")

        stop(up)
        second.request("POST", "/trays", content=jpeg(tray(1, 1)))
        move_to(second_home)
        assert "wrote 4 packets" in reader.run("agent export")
        move_to(herbx_home)
        assert "4 packets are stored" in reader.run("cloud import")
        move_to(second_home)
        assert "Took 4 receipts and wrote 0" in reader.run("agent export")

        move_to(herbx_home)
        assert "would expire: 0" in reader.run("tidy --dry-run")
        reader.run("cloud tidy")
        shutil.rmtree(herbx_home / "cloud")
        assert "is up" in reader.start("cloud up").stdout.readline()
        reader.fill("DEVICE_ID", first.device_id)
        reader.fill("BUNDLE_SHA256", bundle.sha256)
        restored = Cloud.open(herbx_home)
        assert stored_counts(restored.store)["frames"] == 1  # After the hold, the station resends.
        reader.run("cloud resume")
        assert [device.site for device in list_devices(restored.store)] == ["Incheon"]
        assert restored.registry.version("red").state == "recalled"

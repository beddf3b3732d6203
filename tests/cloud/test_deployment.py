"""The commands and settings in docker/ and infra/, as processes on loopback."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from herbx_base.errors import RefusedError
from herbx_cloud.broker.mosquitto import access_list
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.metrics import exposition
from herbx_edge.capture.camera import STABLE_PATHS
from herbx_edge.uplink.identity import Identity
from herbx_protocol.status import DeviceStatus
from tests.support.bundles import colour_bundle
from tests.support.cloud import Sender, admit, new_cloud
from tests.support.commands import herbx
from tests.support.needs import program
from tests.support.records import tray
from tests.support.services import free_ports, new_database, running, wait_for

ROOT = Path(__file__).parents[2]


def test_the_compose_files_services_take_a_tray(tmp_path, monkeypatch):
    program("mosquitto")
    monkeypatch.setenv("HERBX_APPROVAL_PASSPHRASE", "a long passphrase")
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    here = dict.fromkeys(["LISTEN", "PUBLIC_NAME", "BROKER__SERVICE_HOST"], "127.0.0.1")
    here |= zip(["PORT", "BROKER__PORT", "BROKER__SERVICE_PORT"], free_ports(3), strict=True)
    here |= {"CONSOLE__LISTEN": "127.0.0.1", "CONSOLE__PORT": 0}
    here |= {"DATABASE": new_database(), "MLFLOW_URI": ""}
    for name, value in services["api"]["environment"].items():
        monkeypatch.setenv(name, value or "")
    for name, value in here.items():
        monkeypatch.setenv(f"HERBX_CLOUD_{name}", str(value))
    with ExitStack() as stack:
        roles = ("broker", "api", "ingest")

        def own(role, words):  # Each container has a /tmp of its own.
            return [word.replace("/tmp/", f"{tmp_path}/{role}-") for word in words]

        def healthy(role):
            _, line = own(role, services[role]["healthcheck"]["test"])
            return subprocess.run(line, shell=True, capture_output=True).returncode == 0

        assert not any(map(healthy, roles))
        commands = [own(role, services[role]["command"]) for role in roles]
        options = {"stdout": subprocess.PIPE, "env": os.environ}
        started = [running([sys.executable, "-m", *command], **options) for command in commands]
        limits = _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))  # As under systemd.
        processes = list(map(stack.enter_context, started))
        assert all(b"is up" in process.stdout.readline() for process in processes)
        allowed = {resource.prlimit(each.pid, resource.RLIMIT_NOFILE)[0] for each in processes}
        assert allowed == {min(hard, 65_536)}
        wait_for(lambda: all(map(healthy, roles)))
        token = herbx("device", "token", "Incheon")
        with Sender(Identity.enrol(token, tmp_path), tmp_path) as sender:
            sender.outbox.put_tray(*(sent := tray()))
            sender.drain()
    assert [process.returncode for process in processes] == [0, 0, 0]
    os.utime(tmp_path / "api-healthy", (0, 0))
    assert not healthy("api")
    assert all("healthcheck" in each for each in services.values())
    status = json.loads(herbx("cloud", "status", "--verify", "--json"))
    assert (status["trays"], status["frames"], status["damaged_packs"]) == (1, 1, 0)
    listed = json.loads(herbx("cloud", "trays", "--json"))
    assert (listed["id"], listed["crops"], listed["frame"]) == (sent[0].id, 3, True)


def validate(name, *words, **options):
    run = subprocess.run([program(name), *words], capture_output=True, text=True, **options)
    return run.returncode, run.stderr


def test_compose_accepts_its_file_but_not_without_a_password():
    command = ("docker-compose", "--file", ROOT / "docker/compose.yaml", "--env-file", os.devnull)
    named = {"PUBLIC_NAME": "cloud.example"}
    assert validate(*command, "config", env=named | {"POSTGRES_PASSWORD": "x"}) == (0, "")
    assert "choose a password" in validate(*command, "config", env=named)[1]


@pytest.mark.parametrize("service", ["station", "jetson"])
def test_a_stations_container_sees_cameras_by_name_and_serves_the_hosts_loopback(service):
    command = [program("docker-compose"), "--file", ROOT / "docker/station.yaml"]
    command += ["--env-file", os.devnull, "--profile", service, "config", "--format", "json"]
    config = json.loads(subprocess.check_output(command, env={}))["services"][service]
    shared = [each["target"] for each in config["volumes"] if each["source"] == each["target"]]
    assert any(STABLE_PATHS.is_relative_to(each) for each in shared)
    assert any(Path("/dev/video0").is_relative_to(each) for each in shared)
    assert (config["network_mode"], config["device_cgroup_rules"]) == ("host", ["c 81:* rw"])
    assert f" AS {config['build']['target']}\n" in (ROOT / "docker/Dockerfile").read_text()


def test_a_stations_container_is_healthy_only_while_it_can_judge(herbx_home, tmp_path):
    station = yaml.safe_load((ROOT / "docker/station.yaml").read_text())["services"]["station"]
    check = [sys.executable, *station["healthcheck"]["test"][2:]]
    assert b"herbx agent run" in subprocess.run(check, capture_output=True).stderr
    (model := tmp_path / "red.herbx").write_bytes(colour_bundle().content)
    command = [sys.executable, "-m", "herbx", "agent", "run", "--model", model]
    free_port = os.environ | {"HERBX_AGENT_API__PORT": "0"}
    with running(command, env=free_port, stdout=subprocess.PIPE) as agent:
        agent.stdout.readline()
        wait_for(lambda: subprocess.run(check, capture_output=True).returncode == 0)


def test_promtool_accepts_the_configuration_and_the_alerts_fire(herbx_home, tmp_path):
    folder = shutil.copytree(ROOT / "infra/prometheus", tmp_path / "prometheus")
    (cloud := new_cloud(herbx_home)).certify_server()
    for path in (cloud.authority.ca_file, cloud.authority.metrics_token_file):
        shutil.copy(path, folder)
    assert validate("promtool", "check", "config", "prometheus.yml", cwd=folder) == (0, "")
    assert validate("promtool", "test", "rules", "alerts.test.yml", cwd=folder) == (0, "")


def test_systemd_accepts_the_units_without_a_warning(tmp_path):
    for unit in (ROOT / "infra/systemd").glob("*.service"):
        text = unit.read_text().replace("/opt/herbx", sys.prefix)  # The program must exist.
        (tmp_path / unit.name).write_text(text)
    units = [str(path).replace("@.", "@1.") for path in tmp_path.iterdir()]
    assert len(units) == 3
    assert validate("systemd-analyze", "verify", *units) == (0, "")


def test_init_writes_the_broker_files_that_infra_shows(herbx_home, monkeypatch):
    monkeypatch.setenv("HERBX_APPROVAL_PASSPHRASE", "a long passphrase")
    for _ in range(2):  # The first may have been cut short.
        herbx("cloud", "init", "--public-name", "cloud.example")
    written = (herbx_home / "cloud/mosquitto/mosquitto.conf").read_text()
    shown = ROOT / "infra/mosquitto"
    assert (
        written.replace(str(herbx_home), "/var/lib/herbx") == (shown / "mosquitto.conf").read_text()
    )
    assert access_list(["DEVICE-KEY"]) == (shown / "acl").read_text()
    assert not Cloud.open(herbx_home).registry.needs_first_passphrase()


@pytest.mark.parametrize(
    "words", ["cloud status", "cloud backup b", "device token A", "device list"]
)
def test_a_command_in_the_wrong_home_makes_no_cloud_there(herbx_home, words):
    with pytest.raises(RefusedError, match="there is no cloud"):
        herbx(*words.split())
    assert list(herbx_home.iterdir()) == []


def test_every_alert_reads_a_figure_that_the_cloud_gives(herbx_home):
    used = set(re.findall(r"herbx_\w+", (ROOT / "infra/prometheus/alerts.yml").read_text()))
    given = exposition(new_cloud(herbx_home), {}).decode()
    assert used
    assert used <= set(re.findall(r"# TYPE (\w+)", given))


def test_the_device_list_shows_what_stations_say_as_text(herbx_home):
    store = new_cloud(herbx_home).store
    loud, garbled = admit(store, "[bold]Busan"), admit(store)
    status = DeviceStatus(agent_version="1", warnings=["\x1b[2Jdisk"]).model_dump_json().encode()
    record_statuses(store, {loud: status, garbled: b'{"format": 99}', "stranger": status})
    table = herbx("device", "list")
    assert ("[bold]Busan" in table, "unreadable" in table, "\x1b" in table) == (True, True, False)
    herbx("device", "revoke", loud[:8], "--reason", "stolen")
    assert [each["id"] for each in json.loads(herbx("device", "list", "--json"))] == [garbled]

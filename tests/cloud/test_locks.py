import subprocess
import sys

from herbx_base.errors import RefusedError
from herbx_cloud.backup import back_up

HOLD = """
import pathlib, sys
from herbx_cloud.cloud import Cloud
with Cloud.open(pathlib.Path(sys.argv[1])).in_use():
    print(flush=True)
    sys.stdin.read()
"""


def refusal(cloud, alone):
    try:
        with cloud.in_use(alone=alone):
            return None
    except RefusedError as error:
        return error.code


def test_services_share_a_cloud_and_upkeep_has_it_alone(cloud):
    with cloud.in_use():
        assert [refusal(cloud, False), refusal(cloud, True)] == [None, "cloud-running"]
    with cloud.in_use(alone=True):
        assert [refusal(cloud, False), refusal(cloud, True)] == ["cloud-in-upkeep", "cloud-running"]
    assert refusal(cloud, True) is None


def test_a_killed_service_holds_nothing(cloud, herbx_home):
    command = [sys.executable, "-c", HOLD, herbx_home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as service:
        service.stdout.readline()
        assert [refusal(cloud, False), refusal(cloud, True)] == [None, "cloud-running"]
        service.kill()
    assert refusal(cloud, True) is None


def test_a_backup_holds_no_lock_file(cloud, tmp_path):
    cloud.certify_server()
    (cloud.folder / "keys/identity/.lock").touch()
    (cloud.folder / "mlflow").mkdir()
    (cloud.folder / "mlflow/lock").touch()
    with cloud.in_use():
        copied = {path.name for path in back_up(cloud, tmp_path / "backups").rglob("*")}
    assert "ca.pem" in copied
    assert not copied & {".lock", "lock", ".in-use"}

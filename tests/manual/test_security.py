from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import list_devices
from tests.support.cloud import admit, new_cloud


def test_a_station_is_revoked_and_keys_are_replaced(reader, herbx_home):
    cloud = new_cloud(herbx_home)
    stolen, kept, first_ca = admit(cloud.store), admit(cloud.store), cloud.authority.certificate
    with reader:
        reader.fill("DEVICE_ID", stolen[:8])
    assert [(each.id, each.key_change_due) for each in list_devices(cloud.store)] == [(kept, True)]
    assert Cloud.open(herbx_home).authority.certificate != first_ca

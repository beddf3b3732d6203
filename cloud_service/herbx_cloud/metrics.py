"""The fleet's figures for Prometheus. They come from the store, so they cover every worker."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from sqlalchemy import func, select

from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import list_devices
from herbx_cloud.fleet.drift.watch import alerts
from herbx_store.restores import on_hold
from herbx_store.schema.records import set_aside, trays


def exposition(cloud: Cloud, faults: Mapping[str, str]) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, "herbx", registry=registry)

    totals = select(func.count(), func.coalesce(func.sum(trays.c.specimen_count), 0))
    with cloud.store.read() as connection:
        sent = connection.execute(totals.where(trays.c.device_id.is_not(None))).one()
        refused = connection.execute(select(func.count()).select_from(set_aside)).scalar_one()
        gauge("on_hold", "1 from a restore until it is resumed.").set(on_hold(connection))
    gauge("stored_trays", "Trays received from stations.").set(sent[0])
    gauge("stored_specimens", "Specimens on those trays.").set(sent[1])
    gauge("set_aside_packets", "Packets that were refused.").set(refused)
    gauge("failing_parts", "Parts of this process that are not well.").set(len(faults))
    expiring = cloud.registry.expiry_warning() is not None
    gauge("signatures_expiring", "1 when herbx model renew is due.").set(expiring)

    labels = ("device", "site")
    online = gauge("device_online", "1 while the station is connected.", *labels)
    unsent = gauge("device_unsent_records", "Trays and lots awaiting a receipt.", *labels)
    free = gauge("device_disk_free_bytes", "Free space for the outbox.", *labels)
    stuck = gauge("device_update_failing", "1 if the last check for updates failed.", *labels)
    waits = gauge("device_past_limit", "1 once it has added all that it may today.", *labels)
    drifts = gauge("device_drift", "1 for each measure that has changed.", *labels, "measure")
    changed = alerts(cloud.store)
    for device in list_devices(cloud.store):
        name = (device.id, device.site)
        online.labels(*name).set(device.online)
        waits.labels(*name).set(device.added_today_bytes >= cloud.settings.station_bytes_per_day)
        for measure in changed.get(device.id, ()):
            drifts.labels(*name, measure).set(1)
        if status := device.status:
            unsent.labels(*name).set(status.backlog.records)
            stuck.labels(*name).set(status.releases.update_error is not None)
            if status.disk_free_bytes is not None:
                free.labels(*name).set(status.disk_free_bytes)
    return generate_latest(registry)

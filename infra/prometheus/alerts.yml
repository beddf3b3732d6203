groups:
  - name: herbx
    rules:
      - alert: CloudDown
        expr: up{job="herbx-cloud"} == 0 or herbx_failing_parts > 0
        for: 5m
        annotations:
          summary: The cloud or its database is failing. See /healthz and the service's log.
      - alert: CloudOnHold
        expr: herbx_on_hold == 1
        for: 1h
        annotations:
          summary: Nothing is stored or released since the restore. Run herbx cloud resume.
      - alert: IngestStalled
        expr: >
          sum(herbx_device_unsent_records and herbx_device_online == 1) > 0
          and sum(changes(herbx_stored_trays[15m])) == 0
        for: 15m
        annotations:
          summary: Connected stations have records to send, and no tray is being stored.
      - alert: PacketsSetAside
        expr: delta(herbx_set_aside_packets[1h]) > 0
        annotations:
          summary: Packets were refused. Run herbx cloud set-aside.
      - alert: SignaturesExpiring
        expr: herbx_signatures_expiring == 1
        annotations:
          summary: Stations will stop taking updates. Run herbx model renew.
      # A station that is merely switched off is no fault.
      - alert: StationHoldsRecords
        expr: herbx_device_unsent_records > 0
        for: 24h
        annotations:
          summary: "{{ $labels.site }} has had unsent records for a day."
      - alert: StationPastItsLimit
        expr: herbx_device_past_limit == 1
        annotations:
          summary: "{{ $labels.site }} has sent all that station_gb_per_day allows, and waits."
      - alert: StationDiskFilling
        expr: herbx_device_disk_free_bytes < 2e9
        for: 15m
        annotations:
          summary: "{{ $labels.site }} has under 2 GB free, and will end by refusing trays."
      - alert: StationCannotUpdate
        expr: herbx_device_update_failing == 1 and herbx_device_online == 1
        for: 1h
        annotations:
          summary: "{{ $labels.site }} cannot update. herbx device list says why."
      - alert: StationDrifts
        expr: herbx_device_drift == 1
        annotations:
          summary: "{{ $labels.site }} has changed in {{ $labels.measure }}. See the console's Fleet."

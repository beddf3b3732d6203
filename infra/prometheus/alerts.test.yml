# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: a backlog raises the alarm only while nothing is being stored
    interval: 1m
    input_series:
      - { series: 'herbx_device_online{device="a"}', values: 1+0x90 }
      - { series: 'herbx_device_unsent_records{device="a"}', values: 5+0x90 }
      - { series: herbx_stored_trays, values: 0+1x45 45+0x45 }
    alert_rule_test:
      - { eval_time: 45m, alertname: IngestStalled, exp_alerts: [] }
      - eval_time: 85m
        alertname: IngestStalled
        exp_alerts:
          - exp_annotations:
              summary: Connected stations have records to send, and no tray is being stored.

  - name: a station that is switched off does not stall ingest
    interval: 1m
    input_series:
      - { series: 'herbx_device_online{device="a"}', values: 0+0x90 }
      - { series: 'herbx_device_unsent_records{device="a"}', values: 5+0x90 }
      - { series: herbx_stored_trays, values: 7+0x90 }
    alert_rule_test:
      - { eval_time: 85m, alertname: IngestStalled, exp_alerts: [] }

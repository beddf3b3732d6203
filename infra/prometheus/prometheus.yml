# Copy ca.crt and metrics.token from the cloud's keys/identity folder, and name your own hosts.
global:
  scrape_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: herbx-cloud
    scheme: https
    tls_config:
      ca_file: ca.crt
    authorization:
      credentials_file: metrics.token
    static_configs:
      - targets: ["localhost:8443"]

  # The cloud's figures cover every station. This job is for a Prometheus on a station itself.
  - job_name: herbx-agent
    static_configs:
      - targets: ["127.0.0.1:8470"]

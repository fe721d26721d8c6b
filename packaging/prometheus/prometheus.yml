# Scrapes Pilotage's centrals. List every one: standbys report that they do not lead.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pilotage
    scrape_interval: 30s
    scheme: https
    tls_config:
      # The `authority` from any profile. Leave this out if central has a public certificate.
      ca_file: pilotage-ca.pem
    static_configs:
      - targets: ["localhost:8470"]

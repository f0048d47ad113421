# The API's settings under a plain `docker compose up`. They need HAProxy 2.7 or later.
dataplaneapi:
  scheme: [http]
  host: 127.0.0.1
  port: 5555
  user:
    - { name: admin, password: testbed-password, insecure: true }
  transaction:
    transaction_dir: /run/haproxy/tx
  resources:
    maps_dir: /run/haproxy/maps
    ssl_certs_dir: /run/haproxy/ssl
    general_storage_dir: /run/haproxy/general
    spoe_dir: /run/haproxy/spoe
    spoe_transaction_dir: /run/haproxy/spoe-tx
    dataplane_storage_dir: /run/haproxy/state
haproxy:
  config_file: /run/haproxy/haproxy.cfg
  haproxy_bin: /usr/local/sbin/haproxy
  master_runtime: /run/haproxy/m.sock
  master_worker_mode: true
  # Reloads go through the master socket, but the API still demands both commands.
  reload: { reload_strategy: custom, reload_delay: 5, reload_cmd: "false", restart_cmd: "false" }
log_targets:
  - { log_to: stdout, log_level: info, log_types: [app] }

# A local HAProxy and Data Plane API. `docker compose up` starts them on
# examples/environments/haproxy.cfg:
#
#   HAPROXY_ENDPOINT=http://127.0.0.1:5555 HAPROXY_USER=admin HAPROXY_PASSWORD=testbed-password
#
# The test bed runs this file too, with its own files in TESTBED_DIR.
name: terraform-provider-haproxy

x-program: &program
  image: ${HAPROXY_IMAGE:-haproxytech/haproxy-debian:3.2}
  entrypoint: [sh, /seed/start.sh]
  # The machines are on the host's loopback, and frontends may take any port there. Everything binds
  # 127.0.0.1 only.
  network_mode: host
  user: ${TESTBED_USER:-0:0}
  # The image's own signal asks for a graceful stop, which waits for every client.
  stop_signal: SIGTERM
  working_dir: ${TESTBED_DIR:-/run/haproxy}
  environment:
    LOG_TO_FILE: ${TESTBED_DIR:-}
    # The images of HAProxy 2.6 and 2.8 also hold `dataplaneapi-v2`.
    API_PROGRAM: ${HAPROXY_IMAGE_API:-dataplaneapi}
  volumes:
    - ${TESTBED_DIR:-state}:${TESTBED_DIR:-/run/haproxy}
    - ./docker/start.sh:/seed/start.sh:ro
    - ./docker/api.yaml:/seed/api.yaml:ro
    - ./examples/environments/haproxy.cfg:/seed/haproxy.cfg:ro

# Two services, since HAProxy 3.3 can no longer start the API itself.
services:
  haproxy:
    <<: *program
    command: [haproxy]
  api:
    <<: *program
    command: [api]
    depends_on: [haproxy]

volumes:
  state:

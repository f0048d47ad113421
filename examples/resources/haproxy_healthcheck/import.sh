# The id is <name>.
terraform import haproxy_healthcheck.ready ready

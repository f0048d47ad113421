# The id is <name>.
terraform import haproxy_ring.logs logs

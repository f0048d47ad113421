# The id is <name>.
terraform import haproxy_peers.pair pair

# The id is peers/<parent_name>/<name>.
terraform import haproxy_peer.lb2 peers/pair/lb2

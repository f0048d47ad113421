# The id is <name>.
terraform import haproxy_map.hosts hosts.map

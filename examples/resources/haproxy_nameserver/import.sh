# The id is resolvers/<resolver>/<name>.
terraform import haproxy_nameserver.ns1 resolvers/dns/ns1

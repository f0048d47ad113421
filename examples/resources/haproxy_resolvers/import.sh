# The id is <name>.
terraform import haproxy_resolvers.dns dns

# The id is <name>/<sections>.
terraform import haproxy_configuration.edge edge/frontend:www,backend:shop

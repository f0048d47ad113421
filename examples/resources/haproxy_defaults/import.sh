# The id is <name>.
terraform import haproxy_defaults.web web

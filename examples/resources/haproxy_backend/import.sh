# The id is <name>.
terraform import haproxy_backend.shop shop

# The id is <name>.
terraform import haproxy_frontend.www www

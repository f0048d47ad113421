# The id is <name>.
terraform import haproxy_acme.ca ca

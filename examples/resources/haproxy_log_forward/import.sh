# The id is <name>.
terraform import haproxy_log_forward.relay relay

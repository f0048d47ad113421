# The id is log_forward/<parent_name>/<name>.
terraform import haproxy_dgram_bind.syslog log_forward/relay/syslog

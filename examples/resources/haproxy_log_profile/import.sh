# The id is <name>.
terraform import haproxy_log_profile.brief brief

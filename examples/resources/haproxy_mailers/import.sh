# The id is <name>.
terraform import haproxy_mailers.alerts alerts

# The id is <name>.
terraform import haproxy_program.exporter exporter

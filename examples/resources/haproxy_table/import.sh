# The id is peers/<parent_name>/<name>.
terraform import haproxy_table.rates peers/pair/rates

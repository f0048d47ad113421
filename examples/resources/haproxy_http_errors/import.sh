# The id is <name>.
terraform import haproxy_http_errors.site site

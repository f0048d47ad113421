# The id is <parent_type>/<parent_name>/<name>.
terraform import haproxy_server.web1 backend/shop/web1

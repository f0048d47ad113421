# The id is <parent_type>/<parent_name>/<servers>.
terraform import haproxy_servers.web backend/shop/web1,web2

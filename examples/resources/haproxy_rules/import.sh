# The id is <parent_type>/<parent_name>/<name>.
terraform import haproxy_rules.shop frontend/www/shop

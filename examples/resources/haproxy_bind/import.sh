# The id is <parent_type>/<parent_name>/<name>.
terraform import haproxy_bind.http frontend/www/http

# The id is <parent_type>/<parent_name>/<name>, and then /<index> if several lines have the name.
terraform import haproxy_acl.internal frontend/www/internal

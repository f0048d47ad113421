# The id is <name>.
terraform import haproxy_cache.assets assets

# The id is <map>/<key>.
terraform import haproxy_map_entry.shop hosts.map/shop.example.com

# No entries here: each team adds its own.
resource "haproxy_map" "hosts" {
  name = "hosts.map"
}

resource "haproxy_map_entry" "shop" {
  map   = haproxy_map.hosts.name
  key   = "shop.example.com"
  value = "shop"
}

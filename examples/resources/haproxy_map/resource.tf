resource "haproxy_map" "hosts" {
  name = "hosts.map"
  entries = {
    "shop.example.com" = "shop"
    "blog.example.com" = "blog"
  }
}

data "haproxy_backend" "shop" {
  name = "shop"
}

resource "haproxy_server" "web1" {
  name        = "web1"
  parent_name = data.haproxy_backend.shop.id # its name
  address     = "192.0.2.11"
  port        = 8080
}

resource "haproxy_bind" "http" {
  name        = "http"
  parent_name = "www"
  address     = "192.0.2.1"
  port        = 80
}

resource "haproxy_server" "web1" {
  name        = "web1"
  parent_name = "shop"
  address     = "192.0.2.11"
  port        = 8080
  check       = true
  inter       = "2s"
  options     = { pool_max_conn = 20 }
}

resource "haproxy_peer" "lb2" {
  name        = "lb2"
  parent_name = "pair"
  address     = "192.0.2.2"
  port        = 10000
}

resource "haproxy_dgram_bind" "syslog" {
  name        = "syslog"
  parent_name = "relay"
  address     = "127.0.0.1"
  port        = 514
}

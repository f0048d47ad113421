resource "haproxy_nameserver" "ns1" {
  name     = "ns1"
  resolver = "dns"
  address  = "192.0.2.53"
  port     = 53
}

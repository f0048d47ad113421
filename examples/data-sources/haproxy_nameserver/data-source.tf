data "haproxy_nameserver" "ns1" {
  name     = "ns1"
  resolver = "dns"
}

output "address" {
  value = data.haproxy_nameserver.ns1.address
}

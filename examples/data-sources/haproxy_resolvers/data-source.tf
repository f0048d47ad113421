data "haproxy_resolvers" "dns" {
  name = "dns"
}

output "hold_valid" {
  value = data.haproxy_resolvers.dns.hold_valid
}

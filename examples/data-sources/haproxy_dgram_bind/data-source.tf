data "haproxy_dgram_bind" "syslog" {
  name        = "syslog"
  parent_name = "relay"
}

output "port" {
  value = data.haproxy_dgram_bind.syslog.port
}

data "haproxy_defaults" "web" {
  name = "web"
}

output "server_timeout" {
  value = data.haproxy_defaults.web.server_timeout
}

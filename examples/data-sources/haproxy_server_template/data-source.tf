data "haproxy_server_template" "web" {
  prefix  = "web"
  backend = "shop"
}

output "fqdn" {
  value = data.haproxy_server_template.web.fqdn
}

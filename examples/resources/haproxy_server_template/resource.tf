resource "haproxy_server_template" "web" {
  prefix       = "web"
  backend      = "shop"
  num_or_range = "10"
  fqdn         = "web.example.com"
  port         = 8080
  resolvers    = "dns"
  init_addr    = "none"
  check        = true
}

resource "haproxy_servers" "web" {
  parent_name = "shop"
  options     = { inter = "2s", fall = 2 } # every entry inherits these

  servers = {
    web1 = { address = "192.0.2.11", port = 8080, check = true, weight = 10 }
    web2 = { address = "192.0.2.12", port = 8080, check = true, options = { maxconn = 50 } }
  }
}

data "haproxy_server" "web1" {
  name        = "web1"
  parent_name = "shop"
}

output "address" {
  value = data.haproxy_server.web1.address
}

data "haproxy_servers" "shop" {
  parent_name = "shop"
}

output "names" {
  value = data.haproxy_servers.shop.names
}

data "haproxy_crt_load" "shop" {
  certificate = "shop.pem"
  parent_name = "sites"
}

output "alias" {
  value = data.haproxy_crt_load.shop.alias
}

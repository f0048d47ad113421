resource "haproxy_crt_load" "shop" {
  certificate = "shop.pem"
  parent_name = "sites"
  key         = "shop.key"
  alias       = "shop"
}

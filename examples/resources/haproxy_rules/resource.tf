resource "haproxy_rules" "shop" {
  name         = "shop"
  parent_name  = "www"
  acls         = [{ name = "is_shop", criterion = "hdr(host)", value = "-i shop.example.com" }]
  http_request = [{ type = "set-header", hdr_name = "X-Team", hdr_format = "shop team", cond = "if", cond_test = "is_shop" }]
  use_backend  = [{ name = "shop", cond = "if", cond_test = "is_shop" }]
}

resource "haproxy_rules" "banner" {
  name        = "banner"
  parent_name = "www"
  text        = <<-EOT
    http-response set-header X-Banner ${provider::haproxy::quote_format(var.banner)}
  EOT
}

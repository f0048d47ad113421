resource "haproxy_configuration" "edge" {
  name     = "edge"
  sections = provider::haproxy::sections(file(var.haproxy_cfg))
}

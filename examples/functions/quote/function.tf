resource "haproxy_rules" "partner" {
  name        = "partner"
  parent_name = "www"
  text        = <<-EOT
    acl partner req.hdr(X-Api-Key) -m str -- ${provider::haproxy::quote(var.api_key)}
    http-request deny if { path_beg /partner/ } !partner
  EOT
}

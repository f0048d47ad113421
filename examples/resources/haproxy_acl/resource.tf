resource "haproxy_acl" "internal" {
  name        = "internal"
  parent_name = "www"
  criterion   = "src"
  value       = "192.0.2.0/24"
}

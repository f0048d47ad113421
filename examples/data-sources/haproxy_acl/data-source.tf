data "haproxy_acl" "internal" {
  name        = "internal"
  parent_name = "www"
}

output "value" {
  value = data.haproxy_acl.internal.value
}

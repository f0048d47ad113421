data "haproxy_backends" "all" {}

output "names" {
  value = data.haproxy_backends.all.names
}

data "haproxy_frontends" "all" {}

output "names" {
  value = data.haproxy_frontends.all.names
}

data "haproxy_healthcheck" "ready" {
  name = "ready"
}

output "type" {
  value = data.haproxy_healthcheck.ready.type
}

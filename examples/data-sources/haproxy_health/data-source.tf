data "haproxy_health" "this" {}

output "health" {
  value = data.haproxy_health.this.health
}

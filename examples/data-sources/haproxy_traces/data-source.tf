data "haproxy_traces" "this" {}

output "entries" {
  value = data.haproxy_traces.this.entries
}

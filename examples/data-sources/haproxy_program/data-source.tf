data "haproxy_program" "exporter" {
  name = "exporter"
}

output "command" {
  value = data.haproxy_program.exporter.command
}

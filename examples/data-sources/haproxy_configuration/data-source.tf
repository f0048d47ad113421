data "haproxy_configuration" "this" {}

output "configuration_version" {
  value = data.haproxy_configuration.this.version
}

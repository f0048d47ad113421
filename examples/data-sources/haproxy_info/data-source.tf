data "haproxy_info" "this" {}

output "api_version" {
  value = data.haproxy_info.this.api_version
}

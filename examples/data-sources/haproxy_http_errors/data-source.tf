data "haproxy_http_errors" "site" {
  name = "site"
}

output "error_files" {
  value = data.haproxy_http_errors.site.error_files
}

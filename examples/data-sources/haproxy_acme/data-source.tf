data "haproxy_acme" "ca" {
  name = "ca"
}

output "directory" {
  value = data.haproxy_acme.ca.directory
}

data "haproxy_mailer" "smtp1" {
  name        = "smtp1"
  parent_name = "alerts"
}

output "address" {
  value = data.haproxy_mailer.smtp1.address
}

resource "haproxy_mailer" "smtp1" {
  name        = "smtp1"
  parent_name = "alerts"
  address     = "192.0.2.25"
  port        = 25
}

resource "haproxy_mailers" "alerts" {
  name    = "alerts"
  timeout = "20s"
}

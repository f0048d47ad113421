resource "haproxy_ring" "logs" {
  name   = "logs"
  format = "rfc5424"
  size   = "1m"
}

resource "haproxy_program" "exporter" {
  name            = "exporter"
  command         = "/usr/local/bin/exporter"
  start_on_reload = false
}

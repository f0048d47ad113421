resource "haproxy_program" "it" {
  name            = "it"
  command         = "true"
  start_on_reload = false
}

resource "haproxy_traces" "this" {
  entries = [{ trace = "h1 sink buf0 level user start now" }]
}

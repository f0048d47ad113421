resource "haproxy_resolvers" "dns" {
  name            = "dns"
  resolve_retries = 3
  timeout_retry   = "1s"
  hold_valid      = "10s"
}

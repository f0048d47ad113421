resource "haproxy_defaults" "web" {
  name            = "web"
  mode            = "http"
  connect_timeout = "5s"
  client_timeout  = "30s"
  server_timeout  = "30s"
  log_targets     = [{ global = true }]
}

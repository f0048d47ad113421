resource "haproxy_log_profile" "brief" {
  name    = "brief"
  log_tag = "edge"
  steps   = [{ step = "close", format = "%ci %ST %Ta" }]
}

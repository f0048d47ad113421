resource "haproxy_acme" "it" {
  name        = "it"
  directory   = "https://127.0.0.1:1/directory"
  account_key = "{dir}/key.pem"
  contact     = "b@example.test"
}
resource "haproxy_crt_store" "it" {
  name = "it"

  crt_base = "/b"
}
resource "haproxy_crt_load" "it" {
  certificate = "site.pem"
  parent_name = "store"

  alias = "two"
}
resource "haproxy_log_profile" "it" {
  name = "it"

  log_tag = "b"
}
resource "haproxy_traces" "it" {

  entries = [{ trace = "h1 sink buf0" }]
}

resource "haproxy_table" "rates" {
  name        = "rates"
  parent_name = "pair"
  type        = "ip"
  size        = "100k"
  expire      = "2m"
  store       = "http_req_rate(1m)"
}

data "haproxy_table" "rates" {
  name        = "rates"
  parent_name = "pair"
}

output "store" {
  value = data.haproxy_table.rates.store
}

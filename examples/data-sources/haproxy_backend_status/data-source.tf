check "shop" {
  data "haproxy_backend_status" "shop" {
    name = "shop"
  }

  assert {
    condition     = data.haproxy_backend_status.shop.healthy_count >= 2
    error_message = "Fewer than two servers of the shop are healthy."
  }
}

# The platform team's template has the frontend, its rules and the empty backends.
resource "haproxy_configuration" "edge" {
  name = "edge"
  text = templatefile("${path.module}/haproxy.cfg.tftpl", {
    address             = var.address
    port                = var.port
    requests_per_minute = var.requests_per_minute
    staff_password      = var.staff_password
    services            = { shop = "shop.example.com", blog = "blog.example.com" }
  })

  drain_timeout = var.drain_timeout
}

# Each module adds its own server, which no change to the template touches.
module "machine" {
  source   = "./modules/machine"
  for_each = { shop = var.shop_port, blog = var.blog_port }

  name          = "${each.key}1"
  backend       = each.key
  address       = "127.0.0.1"
  port          = each.value
  drain_timeout = var.drain_timeout

  depends_on = [haproxy_configuration.edge]
}

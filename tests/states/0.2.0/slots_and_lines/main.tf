resource "haproxy_servers" "slotted" {
  parent_name = "shop"
  slots       = 3
  servers     = { one = { address = "127.0.0.1", port = 9 } }
}
resource "haproxy_rules" "written" {
  name        = "written"
  parent_type = "backend"
  parent_name = "shop"
  priority    = 10
  text        = "acl mine path /mine\nhttp-request deny if mine"
}
resource "haproxy_backend" "extended" {
  name        = "extended"
  extra_lines = ["stats scope ."]
}

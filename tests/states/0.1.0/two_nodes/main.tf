provider "haproxy" {
  urls = ["{url1}", "{url2}"]
}
resource "haproxy_rules" "other_value" {
  name        = "guard"
  parent_type = "backend"
  parent_name = "shop"
  acls        = [{ name = "mine", criterion = "path", value = "/mine" }]
}
resource "haproxy_server" "alike" {
  name        = "alike"
  parent_name = "shop"
  address     = "127.0.0.1"
  port        = 9
  weight      = 1
}
resource "haproxy_server" "lacking" {
  name        = "lacking"
  parent_name = "shop"
  address     = "127.0.0.1"
  port        = 9

}
resource "haproxy_server" "other_value" {
  name        = "other_value"
  parent_name = "shop"
  address     = "127.0.0.1"
  port        = 9
  weight      = 10
}

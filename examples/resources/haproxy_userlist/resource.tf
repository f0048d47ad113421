resource "haproxy_userlist" "staff" {
  name = "staff"
}

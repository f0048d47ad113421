resource "haproxy_group" "admins" {
  name     = "admins"
  userlist = "staff"
}

data "haproxy_userlist" "staff" {
  name = "staff"
}
